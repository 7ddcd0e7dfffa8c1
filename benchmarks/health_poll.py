"""Prints the milliseconds of one GET /health after another, until it is stopped."""

import http.client
import sys
import time

if __name__ == "__main__":
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    while True:
        started = time.perf_counter()
        connection.request("GET", "/health")
        connection.getresponse().read()
        print(1000 * (time.perf_counter() - started), flush=True)
        time.sleep(0.05)
