"""A log with three documents, whose answer has two claims with sources and one without."""

from tests.service.harness import copying_job

RETURNS = "Kettles go back within ninety days."
DESCALING = "Descale monthly with citric acid."
ANSWER = "😀 Kettles\u202e go back within ninety days.\r\n"
ANSWER += "Descale it using citric acid. Zebras win $5 <b>or $6</b>."


def shop_job():
    filler = "Our team reads each letter on a working day and then replies by post, " * 7 + "and so on."
    texts = {"returns": f"{filler} {RETURNS}", "stock": filler, "care": f"{filler} {DESCALING}"}
    documents = "\n".join(f'<doc id="{name}">\n{text}\n</doc>' for name, text in texts.items())
    return copying_job(f"{documents}\n\nWhat now?", ANSWER)
