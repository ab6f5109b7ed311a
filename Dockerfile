# The light core, serving /data/model. docs/how-to/serve.md shows how to run it.
FROM python:3.13-slim

COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir /source \
    && useradd --uid 1000 evergrow \
    && install -d -o evergrow /data /cache

USER evergrow
ENV HF_HOME=/cache/huggingface EVERGROW_CACHE=/cache/evergrow
VOLUME /data /cache
EXPOSE 8000
HEALTHCHECK --start-period=5m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]

# On this address, it refuses to start without EVERGROW_TOKEN.
ENTRYPOINT ["evergrow"]
CMD ["serve", "/data/model", "--host", "0.0.0.0"]
