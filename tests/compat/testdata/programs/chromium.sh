cat >server.py <<'PYTHON'
import http.server, os, subprocess

def confinement(pid):
    status = dict(line.split(":", 1) for line in open(f"/proc/{pid}/status"))
    return len(status["NSpid"].split()), int(status["Seccomp_filters"])

class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = '<body><script src="/renderers.js"></script>'
        if self.path == "/renderers.js":
            # The renderer that asks for this is running now.
            pids = subprocess.check_output(["pgrep", "-f", "type=renderer"], text=True).split()
            confined = any(all(its > own for its, own in zip(confinement(pid), confinement(os.getpid()))) for pid in pids)
            body = f'document.write("<p>" + 6 * 7 + " from a renderer with its own namespace and filter: {confined}</p>")'
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if self.path == "/" else "text/javascript")
        self.end_headers()
        self.wfile.write(body.encode())

http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Page).serve_forever()
PYTHON
python3 server.py >/dev/null 2>&1 &
await curl -fs http://127.0.0.1:8000/
chromium-headless-shell --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync \
  --user-data-dir=profile --screenshot=page.png --dump-dom http://127.0.0.1:8000/ >page.html
grep -o '<p>.*</p>' page.html
head -c 4 page.png | tail -c 3
