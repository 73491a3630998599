import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook

from tests.service.harness import Deployment, mock_job, wait_until

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        status = self.server.status
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.received.append((status, self.path, dict(self.headers), body))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


def test_a_signed_webhook_is_retried_across_a_restart_until_it_is_accepted(tmp_path):
    receiver = HTTPServer(("127.0.0.1", 0), Receiver)
    receiver.status, receiver.received = 307, []
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    config = f'[webhooks.shop]\nurl = "http://127.0.0.1:{receiver.server_port}/hook"\nsecret_env = "HOOK"'
    with receiver, Deployment(tmp_path, config, environment={"HOOK": SECRET}) as service:
        api = service.start_api()
        assert (
            service.new_tenant().post("/v1/jobs", json=mock_job(webhook="shop")).json()["field"] == "webhook"
        )
        job = service.submit(mock_job("private words", webhook="shop"))
        service.admin.post(f"/v1/jobs/{job['id']}/cancel")
        wait_until(lambda: "a webhook failed" in service.log)
        api.kill()
        api.wait()
        receiver.status = 204
        service.start_api()
        wait_until(lambda: "apportion_webhooks_pending 0.0" in service.admin.get("/metrics").text)
        receiver.shutdown()
    statuses, paths, headers, bodies = zip(*receiver.received, strict=True)
    assert (set(statuses[:-1]), statuses[-1], set(paths)) == ({307}, 204, {"/hook"})
    assert len({one["webhook-id"] for one in headers}) == 1
    event = Webhook(SECRET).verify(bodies[-1], headers[-1])
    assert event["type"] == "job.canceled"
    assert event["data"] == {"id": job["id"], "status": "canceled", "error_code": None}
