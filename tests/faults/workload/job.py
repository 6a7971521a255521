"""The command of `crosslock run`. Its child ignores TERM, and records a valid hold while it lives."""

# The public modules would double the time that it takes to start.
import _signal
import _socket
import os
import sys
import time

hold, resource_path, faults_ended, seconds, check_every, checks_per_write, flaw = sys.argv[1:]


def record(event, detail=""):
    os.write(1, f"{time.monotonic():.6f} {event} {hold} {detail}\n".encode())


_signal.signal(_signal.SIGTERM, _signal.SIG_IGN)
if os.fork():
    os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
if flaw == "job-escapes":
    os.setsid()
    os.close(2)

name, token = os.environ["CROSSLOCK_NAME"], os.environ["CROSSLOCK_FENCE"]
record("grant", f"{time.time()} 0")
record("token", token)
resource = _socket.socket(_socket.AF_UNIX)
resource.connect(resource_path)
until, turn = time.monotonic() + float(seconds), 0
while True:
    record("valid")
    if turn % int(checks_per_write) == 0:
        resource.sendall(f"{hold} {name}#0 {token}\n".encode())
        resource.recv(1)
    if time.monotonic() >= until or os.path.exists(faults_ended):
        break
    time.sleep(float(check_every))
    turn += 1
record("release")
