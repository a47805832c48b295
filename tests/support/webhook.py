"""An admission webhook that runs in a pod, with nothing but Python's standard library."""

_PROGRAM = """
import http.server, json, os, ssl

class Review(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        asked = review.pop("request")
        review["response"] = {"uid": asked["uid"], **%(verdict)s}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body := json.dumps(review).encode()))
        self.end_headers()
        self.wfile.write(body)

server = http.server.ThreadingHTTPServer(("", 8080), Review)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("%(folder)s/tls.crt", "%(folder)s/tls.key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""


def webhook_program(verdict, *, folder):
    """`verdict` is the source of a dict, which can read `asked`. `folder` has a TLS Secret."""
    return _PROGRAM % {"verdict": verdict, "folder": folder}
