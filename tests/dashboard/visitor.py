"""A reader of the dashboard with no browser: cookies, forms and the text of pages."""

import html
import re

from apportion_store.keys import revoke_key


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def section(page, name):
    return re.search(rf'<section[^>]* id="{name}".*?</section>', page, re.S)[0]


def chart(page, name):
    """(label, number) for each row."""
    rows = re.findall('<th scope="row">(.*?)</th>.*?<td class="number">([^<]*)', section(page, name), re.S)
    return [(text_of(label), float(number.replace("−", "-").replace(",", ""))) for label, number in rows]


def marks(page):
    """(part's number, text) for each coloured stretch."""
    found = re.findall(r'<mark[^>]* data-part="(\d+)"[^>]*>(.*?)</mark>', page, re.S)
    return [(int(number), html.unescape(text)) for number, text in found]


class Visitor:
    def __init__(self, site):
        self.site = site
        self.http = site.client(None)

    def get(self, path="", **options):
        return self.http.get(f"/dashboard{path}", **options)

    def read(self, path=""):
        response = self.get(path)
        assert response.status_code == 200, self.site.log[-3000:]
        return response.text

    def job(self, job, below=""):
        return self.read(f"/jobs/{job['id']}{below}")

    def token(self):
        return re.search('name="token" value="(.*?)"', self.read("/sign-in"))[1]

    def post(self, path, headers=None, **fields):
        return self.http.post(f"/dashboard{path}", data={"token": self.token(), **fields}, headers=headers)

    def previewed(self, **fields):
        """The form's fields as they are posted from its preview."""
        page = self.post("/new", **fields).text
        found = dict(re.findall('name="(nonce|run)" value="(.*?)"', page))
        assert len(found) == 2, text_of(page)
        return fields | found

    def explain(self, **fields):
        """The job or study that the form starts."""
        return {"id": self.post("/new", **self.previewed(**fields)).headers["location"].rpartition("/")[2]}

    def sign_in(self, key):
        self.key = key
        assert self.post("/sign-in", key=key).status_code == 303
        return self

    def revoke(self):
        assert revoke_key(self.site.store, self.key.split("_")[1])

    @property
    def signed_in(self):
        return self.get().status_code == 200
