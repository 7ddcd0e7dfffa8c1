# Build from the repository's root: docker build -f docker/Dockerfile -t reward-server .
# BASE may be any Debian-like image whose `python` is 3.11 or newer and has venv.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY judge_prompts judge_prompts
COPY reward_server reward_server
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir --constraint constraints.txt ".[math]"

FROM ${BASE}
# For the check `code`. docs/reference/code.md has the options that the container then needs.
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends bubblewrap && rm -r /var/lib/apt/lists/*
RUN useradd --uid 10001 --create-home reward && install -d -o reward /data
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH
USER reward
WORKDIR /data
EXPOSE 6013 6014 6015
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s \
  CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 6013); c.request('GET', '/health'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["reward-server"]
CMD ["serve", "--host", "0.0.0.0"]
