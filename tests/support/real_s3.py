"""An S3 server on loopback, with made-up credentials and an environment that points nowhere else."""

import os
from contextlib import contextmanager
from unittest import mock

SECRET = "made-up-secret-key"


@contextmanager
def real_s3():
    """Yields a client that is allowed to write."""
    import boto3
    from moto.server import ThreadedMotoServer

    others = ("aws_", "fsspec_", "http_proxy", "https_proxy", "all_proxy")
    environment = {name: value for name, value in os.environ.items() if not name.lower().startswith(others)}
    environment |= {
        "AWS_ACCESS_KEY_ID": "made-up-key-id",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
    }
    with mock.patch.dict(os.environ, environment, clear=True):
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        try:
            endpoint = os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
            yield boto3.Session().client("s3", endpoint_url=endpoint)
        finally:
            server.stop()
