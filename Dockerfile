FROM python:3.13-slim

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY hibernate /src/hibernate
COPY scheduler /src/scheduler
COPY workers /src/workers
COPY redact /src/redact
RUN pip install --no-cache-dir -c /src/constraints.txt '/src[console]' && rm -rf /src

RUN useradd --create-home agent
USER agent
WORKDIR /app
COPY examples/ /app/

ENTRYPOINT ["hibernate"]
CMD ["worker", "refunds"]
