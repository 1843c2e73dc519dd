# docker build --file=launch/Dockerfile --tag=IMAGE .
FROM python:3.12-slim
COPY pyproject.toml setup.py README.md LICENSE /source/
COPY hiconcept_jax /source/hiconcept_jax
COPY configs /source/configs
RUN pip install --no-cache-dir "/source[cuda]"
ENTRYPOINT ["hiconcept"]
