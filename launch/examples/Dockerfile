# A CPU image. It has never been built: docs/install.md says what has been checked.
#
#   docker build -f launch/examples/Dockerfile -t baton .
#   docker run -p 8000:8000 -e BATON_API_KEY -v baton-models:/models --stop-timeout 30 baton \
#     serve HuggingFaceTB/SmolLM2-360M-Instruct --host 0.0.0.0

FROM debian:12 AS build
WORKDIR /src
COPY . .
RUN ["bash", "-ec", "source launch/setup.sh; install_packages ${build_packages[@]} dpkg-dev file; configure build; build build all; cd build; cpack"]

FROM debian:12-slim
RUN --mount=from=build,source=/src/build,target=/build \
    apt-get update && apt-get install -y --no-install-recommends /build/baton_*.deb ca-certificates && \
    rm -rf /var/lib/apt/lists/* && install -d -o 10001 -g 10001 /models
USER 10001:10001
ENV HF_HOME=/models XDG_CACHE_HOME=/models/cache
EXPOSE 8000
# With no shell before it, the server gets SIGTERM itself, and drains.
ENTRYPOINT ["baton"]
CMD ["--help"]
