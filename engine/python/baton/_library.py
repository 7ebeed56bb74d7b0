"""Loads the compiled part, and says what to do when that fails."""

import importlib
import re

# For each system library, the Debian package that brings its present version.
_PACKAGES = {
    "crypto": "libssl-dev",
    "curl": "libcurl4-openssl-dev",
    "fmt": "libfmt-dev",
    "ibverbs": "libibverbs-dev",
    "pcre2-8": "libpcre2-dev",
    "sentencepiece": "libsentencepiece-dev",
    "simdjson": "libsimdjson-dev",
    "spdlog": "libspdlog-dev",
    "ssl": "libssl-dev",
    "utf8proc": "libutf8proc-dev",
    "yaml-cpp": "libyaml-cpp-dev",
    "zmq": "libzmq3-dev",
}


def load() -> None:
    """After it, `from baton import _native` cannot fail."""
    try:
        importlib.import_module("baton._native")
    except ModuleNotFoundError:
        raise ImportError(
            "baton's compiled part is missing: this is the source folder, or a build for another Python."
            " Run `pip install .` in the checkout."
        ) from None
    except ImportError as error:
        missing = re.match(r"(lib(\S+?)\.so\S*): cannot open shared object file", str(error))
        if not missing or missing[2] not in _PACKAGES:
            raise
        raise ImportError(
            f"baton needs the system library {missing[1]}, which is not installed. On Debian and Ubuntu, run"
            f" `apt-get install {_PACKAGES[missing[2]]}`. If that brings another version, build baton on"
            " this system, with `pip install .` in the checkout."
        ) from None
