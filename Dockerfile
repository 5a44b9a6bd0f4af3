FROM python:3.11-slim AS build
ARG EXTRAS=postgres
COPY . /source
RUN python -m venv /opt/patchlens \
    && /opt/patchlens/bin/pip install --no-cache-dir --prefer-binary \
        --constraint /source/requirements.lock "/source[${EXTRAS}]"

FROM python:3.11-slim
# A new volume takes the owner and the mode of the directory that it is mounted on.
RUN useradd --uid 10001 --create-home patchlens \
    && install --directory --owner patchlens --mode 700 /data \
    && install --directory --owner patchlens --mode 755 /secrets
COPY --from=build /opt/patchlens /opt/patchlens
ENV PATH=/opt/patchlens/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    PATCHLENS_DATA_DIR=/data \
    NUMBA_CACHE_DIR=/data/numba \
    HF_HOME=/data/cache/huggingface
USER patchlens
WORKDIR /home/patchlens
EXPOSE 8000
CMD ["patchlens", "--help"]
