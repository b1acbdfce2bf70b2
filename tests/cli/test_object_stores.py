"""Zarr on S3, against a mock on this machine. Nothing here may look for a real endpoint."""

import itertools
import os

import numpy as np
import pytest
import zarr

from lanewise._files.locations import Prefix
from tests.helpers.command import assert_same, fails, levels_of, noise, result, succeeds

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_a_folder")]
OLD, NEW = noise((9, 11), "uint16"), noise((7, 12), "uint16")
BUCKETS = itertools.count()


@pytest.fixture(scope="module")
def client():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        settings = {
            "ACCESS_KEY_ID": "testing",
            "SECRET_ACCESS_KEY": "testing",
            "DEFAULT_REGION": "us-east-1",
            "EC2_METADATA_DISABLED": "true",
            "CONFIG_FILE": os.devnull,
            "SHARED_CREDENTIALS_FILE": os.devnull,
        }
        for name, value in settings.items():
            patch.setenv(f"AWS_{name}", value)
        patch.setenv("no_proxy", "127.0.0.1")
        import boto3
        from moto.server import ThreadedMotoServer

        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        yield boto3.client("s3", endpoint_url=endpoint)
        server.stop()


@pytest.fixture
def bucket(client, in_a_folder):
    client.create_bucket(Bucket=(name := f"bucket{next(BUCKETS)}"))
    np.save("old.npy", OLD)
    np.save("new.npy", NEW)
    return name


def objects(client, bucket):
    listed = client.list_objects_v2(Bucket=bucket).get("Contents", ())
    return {entry["Key"]: entry["ETag"] for entry in listed}


def levels_at(url):
    group = zarr.open_group(url, mode="r")
    (image,) = group.attrs.get("ome", group.attrs)["multiscales"]
    return [group[level["path"]][:] for level in image["datasets"]]


@pytest.mark.parametrize("options", ["--chunks 4 --shards 8", "--chunks 8 --ome-version 0.4"])
def test_a_pyramid_is_written_read_and_replaced(client, bucket, options):
    url = f"s3://{bucket}/scans/a.zarr"
    client.put_object(Bucket=bucket, Key="scans/a.zarr.txt", Body=b"notes")
    succeeds(f"pyramid old.npy {url} --levels 3 {options}")
    for level, expected in zip(levels_at(url), levels_of(OLD, (2, 2), 3), strict=True):
        assert_same(level, expected)
    assert_same(result(url, "--size 1"), OLD)
    assert "pass --overwrite" in fails(f"pyramid new.npy {url}")
    assert "the input" in fails(f"pyramid {url}/0 {url} --overwrite")
    succeeds(f"pyramid new.npy {url} --levels 2 --overwrite")
    names = ["zarr.json", *(f"{n}/{key}" for n in "01" for key in ("zarr.json", "c/0/0"))]
    assert objects(client, bucket).keys() == {
        "scans/a.zarr.txt",
        *(f"scans/a.zarr/{n}" for n in names),
    }
    assert_same(levels_at(url)[1], levels_of(NEW, (2, 2), 2)[1])


def test_what_cannot_be_done_safely_is_refused(client, bucket):
    url = f"s3://{bucket}"
    succeeds(f"pool old.npy {url}/plain.zarr --size 1")
    assert_same(zarr.open_array(f"{url}/plain.zarr", mode="r"), OLD)
    client.put_object(Bucket=bucket, Key="work.zarr/2024", Body=b"notes")
    before = objects(client, bucket)
    assert "in one step" in fails(f"pool new.npy {url}/plain.zarr --overwrite")
    assert "no part of a Zarr" in fails(f"pyramid new.npy {url}/work.zarr --overwrite")
    assert "only a Zarr" in fails(f"pool new.npy {url}/a.tif")
    assert "no Zarr there" in fails(f"pool {url}/gone.zarr a.npy")
    assert "cannot write" in fails("pyramid new.npy s3://no-such-bucket/a.zarr")
    assert objects(client, bucket) == before


@pytest.mark.parametrize("is_lasting", [False, True], ids=["once", "for good"])
@pytest.mark.parametrize("has_old", [False, True])
def test_a_failure_at_any_write_leaves_a_whole_image_or_none(has_old, is_lasting):
    """In memory, which takes the same path as S3, and is quick enough to try every write."""
    from lanewise.dask import write_pyramid

    class Failing(zarr.storage.WrapperStore):
        left = -1

        def count(self):
            self.left -= self.left > 0 or not is_lasting
            if self.left == 0:
                raise OSError(5, "the store is down")

        async def set(self, key, value):
            self.count()
            await super().set(key, value)

        async def delete(self, key):
            self.count()
            await super().delete(key)

    for writes in itertools.count(1):
        store = Failing(zarr.storage.MemoryStore(kept := {}))
        if has_old:
            write_pyramid(OLD, store, levels=2)
        before, store.left = {key: value.to_bytes() for key, value in kept.items()}, writes
        try:
            write_pyramid(NEW, store, levels=2, overwrite=True)
            break
        except OSError as error:
            is_new = "is complete" in str(error)
        if not (is_new or is_lasting):
            assert {key: value.to_bytes() for key, value in kept.items()} == before
        if is_new or has_old:
            expected = levels_of(NEW if is_new else OLD, (2, 2), 2)
            for level, wanted in zip(
                levels_at(zarr.storage.MemoryStore(kept)), expected, strict=True
            ):
                assert_same(level, wanted)
        else:
            assert "zarr.json" not in kept
    assert writes > 5


def test_a_run_that_fails_on_s3_leaves_what_was_there(client, bucket, monkeypatch):
    succeeds(f"pyramid old.npy s3://{bucket}/a.zarr --levels 2")
    before, put = objects(client, bucket), Prefix.put

    def failing(prefix, contents):
        contents = list(contents)
        if prefix.name.startswith("1") and any(key.startswith("c/") for key, _ in contents):
            raise OSError(5, "Input/output error")
        put(prefix, contents)

    monkeypatch.setattr(Prefix, "put", failing)
    for name in ("a.zarr --overwrite", "b.zarr"):
        assert "Input/output" in fails(f"pyramid new.npy s3://{bucket}/{name}")
    assert objects(client, bucket) == before
