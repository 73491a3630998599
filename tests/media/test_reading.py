"""Images and audio as people log and save them."""

import base64
import json
import struct
import sys
import time
import zlib
from io import BytesIO

import av
import numpy as np
import pytest
from PIL import Image
from PIL import ImageFile as PillowFile

from apportion import Catalog
from apportion.backends.declarations import ApiModel, TransformersModel
from apportion.media.audio import AudioFile
from apportion.media.images import ImageFile
from apportion.media.inline import media_length
from apportion.prompts.conversation import Medium, Text
from tests.engine.builders import MOCK, REAL, assistant, chat, plan, refusal, user
from tests.media.samples import QUESTION, audio, b64, bursts, drawing, image, noise, recorded, saved, showing
from tests.readers.test_formats import read

PNG, WAV = saved(noise(0, (8, 8))), recorded(bursts()[:4000])
DATA, SOUND = b64(PNG), b64(WAV)
URL = f"data:image/png;base64,{DATA}"
TEXT = {"type": "text", "text": QUESTION}
CLAUDE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}}
GEMINI = {"inlineData": {"mimeType": "image/png", "data": DATA}}
ADDRESS = "https://example.com/a.png"


def asking(block):
    return {"messages": [user([block, TEXT])]}


def gemini(part):
    return {"contents": [{"role": "user", "parts": [part, {"text": QUESTION}]}]}


def otel(part):
    message = {"role": "user", "parts": [part, {"type": "text", "content": QUESTION}]}
    return {"gen_ai.input.messages": json.dumps([message])}


@pytest.mark.parametrize(
    ("log", "data"),
    [
        (asking(image(PNG)), PNG),
        (asking({"type": "image_url", "image_url": URL}), PNG),
        (asking(CLAUDE), PNG),
        (
            asking({"type": "image", "base64": base64.encodebytes(PNG).decode(), "mime_type": "image/png"}),
            PNG,
        ),
        (asking({"type": "image", "source_type": "base64", "data": DATA.rstrip("=")}), PNG),
        (asking({"type": "file", "file": {"filename": "a.png", "file_data": URL}}), PNG),
        ({"input": [user([{"type": "input_image", "image_url": URL}, TEXT | {"type": "input_text"}])]}, PNG),
        ({"messages": [{"type": "human", "data": {"content": [image(PNG), TEXT]}}]}, PNG),
        ({"messages": [user(QUESTION) | {"images": [DATA]}]}, PNG),
        ({"traceId": "t", "input": [user([image(PNG), TEXT])]}, PNG),
        ({"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": json.dumps([image(PNG), TEXT])}, PNG),
        (gemini(GEMINI), PNG),
        (
            gemini(
                {"inline_data": {"mime_type": "image/png", "data": base64.urlsafe_b64encode(PNG).decode()}}
            ),
            PNG,
        ),
        (otel({"type": "blob", "modality": "image", "content": DATA}), PNG),
        (otel({"type": "uri", "modality": "image", "uri": URL}), PNG),
        (asking(audio(WAV)), WAV),
        (asking({"type": "audio_url", "audio_url": {"url": f"data:audio/x-wav;base64,{SOUND}"}}), WAV),
        (asking({"type": "media", "mime_type": "audio/wav", "data": SOUND}), WAV),
        (gemini({"inlineData": {"mimeType": "audio/wav", "data": SOUND}}), WAV),
        (otel({"type": "blob", "modality": "audio", "mime_type": "audio/wav", "content": SOUND}), WAV),
    ],
    ids=lambda _: "",
)
def test_every_format_gives_the_same_parts(log, data):
    file = (ImageFile if data is PNG else AudioFile)(data, "")
    assert [message.parts for message in read(log).prompt.messages] == [(Medium(file), Text(QUESTION))]


@pytest.mark.parametrize(
    "log",
    [
        {"messages": [{"role": "tool", "content": [TEXT, image(PNG)]}]},
        {
            "messages": [
                {"role": "tool", "content": [TEXT, {"type": "image", "data": DATA, "mimeType": "image/png"}]}
            ]
        },
        {"messages": [user([{"type": "tool_result", "content": [TEXT, CLAUDE]}])]},
        {
            "input": [
                {"type": "function_call_output", "output": [TEXT, {"type": "input_image", "image_url": URL}]}
            ]
        },
        {
            "contents": [
                {"parts": [{"functionResponse": {"response": {"output": QUESTION}, "parts": [GEMINI]}}]}
            ]
        },
    ],
)
def test_a_tool_returns_an_image(log):
    [result] = read(log).prompt.messages
    assert (result.role, result.parts) == ("tool", (Text(QUESTION), Medium(ImageFile(PNG, ""))))


def test_a_screenshot_answers_a_computer_call():
    call = {"type": "computer_call", "call_id": "c", "action": {"type": "screenshot"}}
    shot = {"type": "computer_screenshot", "image_url": URL}
    log = {"input": [user("Log in."), call, {"type": "computer_call_output", "call_id": "c", "output": shot}]}
    *_, asked, shown = read(log).prompt.messages
    assert (asked.tool_calls[0].name, shown.tool_call_id, shown.media[0].file.data) == ("computer", "c", PNG)


def claiming(width, height):
    """A PNG whose header states this size. Its data is far too short for it."""
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (asking({"type": "image_url", "image_url": {"url": ADDRESS}}), "ever fetched"),
        (asking({"type": "image_url", "image_url": {"url": "pictures/cat"}}), "ever fetched"),
        (asking({"type": "image", "source": {"type": "url", "url": ADDRESS}}), "ever fetched"),
        (asking({"type": "input_image", "file_id": "file-abc1"}), "ever fetched"),
        (asking({"type": "input_audio", "input_audio": {"data": ADDRESS}}), "ever fetched"),
        ({"messages": [user(QUESTION) | {"images": ["photos/cat.png"]}]}, "ever fetched"),
        (gemini({"fileData": {"mimeType": "image/png", "fileUri": "gs://bucket/a.png"}}), "ever fetched"),
        (otel({"type": "uri", "modality": "audio", "uri": ADDRESS}), "ever fetched"),
        (asking({"type": "image_url", "image_url": {"url": "@@@langfuseMedia:id=1@@@"}}), "resolve"),
        (gemini({"inlineData": {"mimeType": "video/mp4", "data": DATA}}), "not video"),
        (asking({"type": "image", "base64": DATA[:41]}), "not valid base64"),
        (asking(image(saved(noise(0), "JPEG")[:1500])), "cut off"),
        (asking(image(saved(Image.new("1", (3000, 3000)))[:-200])), "cut off"),
        (asking(image(b"\0\0\0")), "not an image"),
        (asking(image(saved(noise(0))[:2000])), "cut off"),
        (asking(image(saved(drawing(), "GIF", save_all=True, append_images=[noise(0, (64, 48))]))), "frames"),
        (asking(image(claiming(9000, 9000))), "81000000 pixels, over the limit"),
        (asking(image(claiming(60_000, 60_000))), "too many pixels"),
        (asking(audio(PNG)), "cannot be read as audio"),
        (asking(audio(recorded(np.zeros(0)))), "empty"),
        (asking(audio(recorded(np.zeros(4000), rate=10))), "400.0 seconds"),
        ({"messages": [showing(*[image(PNG)] * 101)]}, "101 images"),
        ({"messages": [user("Draw."), assistant([image(PNG)])]}, "the answer holds"),
        (asking(image(PNG)) | {"config": {"backend": REAL}}, "cannot see images"),
        (asking(audio(WAV)) | {"config": {"backend": REAL}}, "cannot hear audio"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_used_is_refused_with_its_cause(log, cause):
    error = refusal({"config": {"backend": MOCK}} | log)
    assert error.field.startswith("snapshot")
    assert cause in error.message


def test_the_limits_hold_for_all_files_together():
    limits = Catalog(limits={"image_pixels": 100, "audio_seconds": 0.4})
    for part in (image(PNG), audio(WAV)):
        plan(chat(showing(part)), limits)
        assert refusal(chat(showing(part, part)), limits).field == "snapshot.messages.0.content.1"


def test_a_plan_decodes_no_large_image(monkeypatch):
    decoded, load = [], PillowFile.ImageFile.load
    monkeypatch.setattr(PillowFile.ImageFile, "load", lambda file: decoded.append(file.size) or load(file))
    files = [saved(Image.new("1", (6000, 6000))), saved(Image.new("L", (4000, 3000)), "JPEG")]
    plan(chat(showing(*map(image, files)), zoom=1))
    assert decoded == [(500, 375)]


def test_a_data_url_without_its_comma_is_refused_at_once():
    start = time.process_time()
    refusal(chat(showing({"type": "image_url", "image_url": "data:" + "a" * 200_000})))
    assert time.process_time() - start < 2


def test_the_model_is_one_that_takes_the_logs_media_and_scores_them_if_any_does(tmp_path):
    def local(saved_as, **config):
        (folder := tmp_path / saved_as).mkdir()
        (folder / "config.json").write_text(json.dumps({"architectures": [saved_as], **config}))
        return TransformersModel(model_id=str(folder))

    classifier, whisper = local("BertForSequenceClassification"), local("WhisperForConditionalGeneration")
    seeing = local("LlavaForConditionalGeneration", vision_config={})
    scores_text = ApiModel(model_id="served", base_url="http://localhost", scoring="token_ids")
    shown, answer = showing(image(PNG), QUESTION), assistant("A disc.")
    for messages, first, default in [
        ([shown], classifier, None),
        ([shown, answer], classifier, classifier.model_id),
        ([shown, answer], scores_text, None),
        ([QUESTION, answer], whisper, whisper.model_id),
    ]:
        catalog = Catalog(models=[first, seeing], default_model=default)
        assert plan(chat(*messages, backend={}), catalog).declaration == seeing


def test_a_missing_decoder_names_the_extra(monkeypatch):
    for module, part in (("PIL.Image", image(PNG)), ("av", audio(WAV))):
        monkeypatch.setitem(sys.modules, module, None)
        assert '".[media]"' in refusal(chat(showing(part))).message


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(drawing().rotate(90, expand=True), "JPEG", exif=exif, quality=95)


def turned_with_a_faulty_tag():
    """Its resolution, which must be a number, is a text."""
    tags = struct.pack("<HHHIHxxHHI4sI", 2, 0x0112, 3, 1, 6, 0x011A, 2, 4, b"dpi\0", 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + tags
    return saved(drawing().rotate(90, expand=True), "JPEG", exif=exif, quality=95, dpi=(72, 72))


def cut_out():
    """Black where it is transparent."""
    pixels = np.asarray(drawing())
    disc = pixels[..., 1:2] == 0
    return Image.fromarray(np.dstack([pixels * disc, 255 * disc]).astype(np.uint8))


@pytest.mark.parametrize(
    "data",
    [
        turned(),
        turned_with_a_faulty_tag(),
        saved(cut_out()),
        saved(cut_out().quantize(4)),
        saved(drawing().convert("P"), "GIF"),
        saved(drawing().convert("CMYK"), "JPEG", quality=95),
        saved(drawing(), "WEBP", quality=95),
        saved(cut_out(), "WEBP", lossless=True),
        saved(drawing(), "BMP"),
    ],
    ids=["exif", "faulty exif", "alpha", "palette", "gif", "cmyk", "webp", "lossless", "bmp"],
)
def test_an_image_is_what_a_person_sees_of_it(data):
    file = ImageFile(data, "")
    sent = ImageFile(file.encoded(())[1], "")
    with sent._opened() as as_sent:
        assert (as_sent.mode, as_sent.size) == ("RGB", (64, 48))
    for picture in (file.picture(), sent.picture()):
        assert np.abs(np.asarray(picture, float) - np.asarray(drawing())).mean() < 3


def test_sixteen_bits_of_grey_are_scaled_and_not_clipped():
    grey = saved(Image.fromarray(np.full((4, 4), 0x8000, np.uint16)))
    assert ImageFile(grey, "").picture().getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize(
    ("rate", "kind", "subtype"),
    [
        (44_100, "WAV", "PCM_24"),
        (8000, "WAV", "ULAW"),
        (48_000, "FLAC", None),
        (22_050, "OGG", "VORBIS"),
        (48_000, "OGG", "OPUS"),
        (44_100, "MP3", None),
    ],
)
def test_a_recording_is_the_same_in_any_format_rate_and_number_of_channels(rate, kind, subtype):
    stereo = np.c_[1.5 * bursts(rate), 0.5 * bursts(rate)]
    file = AudioFile(recorded(stereo, rate, kind, subtype), "")
    assert file.seconds == pytest.approx(2.4, abs=0.06)
    assert np.abs(file.samples()[:38_000] - bursts()[:38_000]).mean() < 0.02


def muxed(container, codec, **options):
    frame = av.AudioFrame.from_ndarray(bursts(48_000)[None].astype(np.float32), "flt", "mono")
    frame.rate, frame.pts = 48_000, 0
    with av.open(saved := BytesIO(), "w", container, options=options) as file:
        stream = file.add_stream(codec, 48_000, layout="mono")
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return saved.getvalue()


def test_a_phones_a_browsers_a_streamed_and_a_joined_recording_are_read_to_their_end():
    varying = recorded(bursts(44_100), 44_100, "MP3")
    for data, seconds in [
        (muxed("ipod", "aac"), 2.4),
        (muxed("webm", "libopus", live="1"), 2.4),
        (varying[varying.index(b"\xff\xfb", 100) :], 2.4),
        (2 * muxed("mp3", "libmp3lame"), 4.8),
    ]:
        file = AudioFile(data, "")
        assert (file.seconds, len(file.samples()) / 16_000) == pytest.approx((seconds, seconds), abs=0.15)


def test_every_format_is_told_from_text_however_json_spells_it():
    images = [saved(noise(0), kind) for kind in ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")]
    sounds = [recorded(bursts()[:16_000], kind=kind) for kind in ("WAV", "FLAC", "OGG", "MP3", "AIFF")]
    sounds += [muxed("ipod", "aac"), muxed("adts", "aac"), muxed("webm", "libopus")]
    for data in [*images, *sounds, muxed("mp3", "libmp3lame")]:
        plain = json.dumps({"url": f"data:x/y;base64,{b64(data)}", "data": b64(data)})
        escaped = plain.replace("/", "\\/").replace("+", "\\u002B").replace("=", "\\u003d")
        others = [base64.encodebytes(data).decode(), base64.urlsafe_b64encode(data).decode()]
        for body in (plain, plain.encode(), escaped, json.dumps(escaped), json.dumps(others)):
            assert 0 < len(body) - media_length(body) < 60
    for text in ("A" * 5000, "word " * 1000, "水" * 1000, "/usr/lib\n" * 100, b64(b"%PDF" * 1000)):
        assert media_length(json.dumps([text, text])) == 0


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    (tmp_path / "a.wav").write_bytes(WAV)
    monkeypatch.chdir(tmp_path)
    playlist = b"ffconcat version 1.0\nfile a.wav\n"
    assert "cannot be read as audio" in refusal(chat(showing(audio(playlist)))).message
