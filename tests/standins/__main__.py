"""The child of `process=True`: serve the stand-in read from stdin until stdin closes."""

import json
import pickle
import sys

server = pickle.load(sys.stdin.buffer)
server.start()
print(server.port, flush=True)
for _ in sys.stdin.buffer:
    print(json.dumps(server._counts.copy()), flush=True)
