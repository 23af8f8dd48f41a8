# One image for every process, the agent too. From the repository's root:
#   docker build -f deploy/Dockerfile -t trainvitals:2.0.0 .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/trainvitals \
    && /opt/trainvitals/bin/pip install --no-cache-dir -c /source/constraints.txt '/source[aws,s3]'

FROM python:3.11-slim
COPY --from=build /opt/trainvitals /opt/trainvitals
RUN useradd --uid 10001 --home-dir /var/lib/trainvitals --create-home trainvitals \
    && install -d -o trainvitals /var/lib/trainvitals/storage
ENV PATH=/opt/trainvitals/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    TRAINVITALS_DATA_DIR=/var/lib/trainvitals
USER 10001
WORKDIR /var/lib/trainvitals
EXPOSE 8000
ENTRYPOINT ["trainvitals"]
CMD ["web", "--host", "0.0.0.0"]
