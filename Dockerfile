FROM python:3.13.18-slim-bookworm AS build
COPY . /source
# Only `loopplan dev` and `loopplan demo` need py-rattler, to install Temporal and MongoDB, and it takes 86 MB.
RUN python -m venv /opt/loopplan \
    && /opt/loopplan/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && /opt/loopplan/bin/pip uninstall --yes py-rattler

FROM python:3.13.18-slim-bookworm
RUN useradd --uid 10001 --create-home loopplan
COPY --from=build /opt/loopplan /opt/loopplan
ENV PATH=/opt/loopplan/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/loopplan
EXPOSE 8400
CMD ["loopplan", "serve", "--host", "0.0.0.0", "--port", "8400"]
