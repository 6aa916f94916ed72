# scripts/check-packaging runs the install and health-check commands below: keep each on one line.
FROM python:3.11-slim

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /src
RUN --mount=type=bind,target=/src,rw python scripts/pins.py > pins.txt && pip install --constraint pins.txt .

RUN useradd --uid 10001 --create-home hushql && install -d -o hushql -g hushql -m 700 /data
USER 10001
WORKDIR /data
# The dataset's HOME: its rollups, keys and ledger.
VOLUME /data

# The server refuses this address until it is given TLS or HUSHQL_BEHIND_PROXY=1: see docs/owners/deploying.md.
ENV HUSHQL_HOST=0.0.0.0 HUSHQL_PORT=8000
EXPOSE 8000
# The check sends no token, and the certificate names another host than loopback.
HEALTHCHECK --interval=30s --timeout=5s --start-period=20s CMD python -P -c "import httpx, os; httpx.get(('https' if os.environ.get('HUSHQL_TLS_CERT') else 'http') + '://127.0.0.1:' + os.environ['HUSHQL_PORT'] + '/health', trust_env=False, verify=False).raise_for_status()"

ENTRYPOINT ["hushql"]
CMD ["serve", "/data"]
