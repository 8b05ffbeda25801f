"""Tests that a growing file gives every record, wherever its writer was interrupted."""

import gzip
import json

import polars as pl
import pytest

from coldaisle.watch.tails import new_part
from tests.support import read

START = 1_741_000_000
RECORDS = {
    "table": ("A title\ntime,node,cpu_c\n", "{time},n1,{value}\n"),
    "line protocol": (
        "",
        "ipmi_sensor,name=cpu1_temp,unit=degrees_c,host=n1 value={value} {time}000000000\n",
    ),
}


@pytest.mark.parametrize(("header", "line"), RECORDS.values(), ids=RECORDS)
def test_every_record_is_read_and_none_half_written(tmp_path, header, line):
    values = {START + 60 * n: 30 + n % 50 for n in range(3000)}
    text = (header + "".join(line.format(time=t, value=v) for t, v in values.items())).encode()
    path, cursor, seen = tmp_path / "log", None, set()
    for size in [*range(101, len(text), len(text) // 5), len(text)]:
        path.write_bytes(text[:size])
        part, cursor = new_part(path, cursor, tmp_path / "scratch")
        rows = read(part)[0]["telemetry"].select(pl.col("time").dt.epoch("s"), "cpu_c")
        seen |= set(rows.rows())
    assert seen == set(values.items())
    assert len(rows) < 0.6 * len(values)


def test_a_file_that_was_replaced_or_is_not_plain_text_is_read_whole(tmp_path):
    path = tmp_path / "log"
    for first, second in (
        (b"time,node\n1,a\n", b"time,node\n2,b\n3,c\n"),
        (gzip.compress(b"a\n"), gzip.compress(b"a\n") + gzip.compress(b"b\n")),
    ):
        path.write_bytes(first)
        cursor = new_part(path, None, tmp_path / "scratch")[1]
        path.write_bytes(second)
        assert new_part(path, cursor, tmp_path / "scratch")[0] == path


def test_appended_json_documents_are_read_one_by_one(tmp_path):
    path, documents = tmp_path / "log", [json.dumps({"n": n}, indent=1) for n in range(2)]
    path.write_text(documents[0])
    cursor = new_part(path, None, tmp_path / "scratch")[1]
    path.write_text("\n".join(documents))
    assert json.loads(new_part(path, cursor, tmp_path / "scratch")[0].read_text()) == {"n": 1}
