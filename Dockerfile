# Trixie's glibc is new enough for the embedded FalkorDB's wheel, so nothing is compiled.
FROM python:3.13-slim-trixie

RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home firstcause \
    && install --directory --owner firstcause /data /etc/firstcause

COPY . /src
RUN pip install --no-cache-dir --constraint /src/requirements.txt /src && rm -rf /src

USER 10001
WORKDIR /etc/firstcause
ENV FIRSTCAUSE_DATA=/data FIRSTCAUSE_LISTEN=0.0.0.0:8400
VOLUME /data
EXPOSE 8400
HEALTHCHECK CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8400/readyz')"]
ENTRYPOINT ["firstcause"]
CMD ["serve"]
