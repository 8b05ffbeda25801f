"""Tests of the readers for job tables, inventories, sweeps and columns of host lists."""

from datetime import UTC, datetime

import polars as pl
import pytest

from coldaisle.readers.accounting.hostlists import expand_hostlists
from tests.core.test_hostlist import HOST_LISTS
from tests.support import read

# These forms occur only in files, so only the readers accept them.
FILE_ONLY_HOST_LISTS = [
    ("['a', 'b']", ["a", "b"]),
    ('"a[1-2]"', ["a1", "a2"]),
    ("o'b1", None),
    ("None assigned", []),
]


@pytest.mark.parametrize(("hostlist", "hosts"), HOST_LISTS + FILE_ONLY_HOST_LISTS)
def test_a_column_of_host_lists_is_expanded_or_refused(hostlist, hosts):
    assert expand_hostlists(pl.Series([hostlist])).to_list() == [hosts]


def test_a_job_table_is_read_and_its_bad_rows_are_rejected(tmp_path):
    text = (
        "Job ID,User,Name,Start,End,State,CPUs,cpu_s,Nodes\n"
        '10.10,ana,"two\nlines_3",2025-03-03 10:00,2025-03-03 11:00,done,4,7200,"n[1-2],n5"\n'
        "11,bo,x,1970-01-01T00:00:00Z,2025-03-03 11:00,CANCELLED,4,,\n"
        "12,bo,x,2025-03-03 12:00,2025-03-03 11:00,DONE,4,,n1\n"
        "13,bo,x,2025-03-03 10:00,,RUNNING,many,,n1\n"
    )
    tables, _ = read(tmp_path / "j.csv", text)
    jobs = tables["jobs"]["job_id", "app", "state", "elapsed_s", "cpus", "cpu_s", "nodes"]
    assert jobs.rows() == [
        ("10.10", "two\nlines", "COMPLETED", 3600, 4, 7200, ["n1", "n2", "n5"]),
        ("11", "x", "CANCELLED", None, 4, None, []),
    ]
    assert tables["rejects"]["line", "reason"].rows() == [
        (5, "the job ends before it starts"),
        (6, "cpus is not a number of 0 or more"),
    ]


def test_a_node_count_is_not_taken_for_a_host(tmp_path):
    tables, context = read(tmp_path / "j.csv", "job_id,start_time,nodes\n1,2025-03-03 10:00,4\n")
    assert tables["jobs"]["nodes"].to_list() == [[]]
    assert "count" in context.problems[0].message


def test_an_odd_cell_of_an_inventory_costs_only_that_cell(tmp_path):
    text = "Hostname,Rack,Slot,Cores,in_service_until\nn[1-2],01,3,48,2025-03-03\nn3,01,top,48,\n"
    tables, _ = read(tmp_path / "n.csv", text)
    until = datetime(2025, 3, 3, tzinfo=UTC)
    assert tables["inventory"]["node", "rack", "slot", "in_service_until"].rows() == [
        ("n1", "01", 3, until),
        ("n2", "01", 3, until),
        ("n3", "01", None, None),
    ]
    assert tables["rejects"]["line", "reason"].rows() == [
        (3, "slot is not understood, and is left empty")
    ]


TYPED_CELLS = {
    ("U", "slot"): {"U12": 12, "12U": 12, "14-13": 13, "U3 to U6": 3, "top": None, "1.5": None},
    ("Cores", "cores"): {"2x24": 48, "2 X 64 cores": 128, "48c": 48, "2x Xeon 6248": None},
    ("GPUs", "gpus"): {
        "4x A100": 4,
        "8 H100": 8,
        "A100 x2": 2,
        "gpu:a100:4": 4,
        "no": 0,
        "4 x 3090": 4,
        **dict.fromkeys(["A100", "2x A100 + 1x T4", "RTX 3090", "yes"]),
    },
    ("RAM", "memory_gb"): {
        "192GB": 192,
        "1.5 TB": 1536,
        "12x16G": 192,
        "196608 MB": 192,
        "256": 256,
        **dict.fromkeys(["196608", "192GB + 1TB PMEM"]),
    },
}


@pytest.mark.parametrize(("heading", "column"), TYPED_CELLS)
def test_inventory_cells_are_read_as_people_type_them(heading, column, tmp_path):
    cells = TYPED_CELLS[heading, column]
    text = f"node,{heading}\n" + "".join(f"n{at},{cell}\n" for at, cell in enumerate(cells))
    tables, _ = read(tmp_path / "n.csv", text)
    assert dict(zip(cells, tables["inventory"][column], strict=True)) == cells
    assert len(tables["rejects"]) == list(cells.values()).count(None)


def test_sweeps_keep_numeric_columns_as_counters(tmp_path):
    text = "app,threads,time_s,energy_j,IPC,remark\nx,2,1.5,30,0.7,fine\nx,4,0,30,0.7,\n"
    tables, _ = read(tmp_path / "s.csv", text)
    assert tables["sweeps"]["threads", "freq_mhz", "counters"].rows() == [
        (2, None, [{"name": "ipc", "value": 0.7}])
    ]
    assert tables["rejects"]["reason"].to_list() == ["time_s is not a number above 0"]


def test_a_row_of_totals_is_not_a_node(tmp_path):
    tables, _ = read(tmp_path / "n.csv", "node,cores\nn1,4\nn2,4\nTotal,8\n")
    assert (len(tables["inventory"]), tables["rejects"]["reason"].item()) == (2, "a row of totals")


def test_sweeps_with_an_unknown_setting_column_give_a_warning(tmp_path):
    text = "app,{},time_s,energy_j\nx,1.2,20,400\nx,2.4,10,100\n"
    assert read(tmp_path / "s.csv", text.format("freq_ghz"))[0]["sweeps"]["freq_mhz"].to_list() == [
        1200,
        2400,
    ]
    assert read(tmp_path / "s.csv", text.format("speed"))[1].problems[0].kind == "unlike_repeats"


def test_a_node_listed_twice_with_different_values_gives_a_warning(tmp_path):
    assert (
        "n1 twice"
        in read(tmp_path / "n.csv", "node,cores\nn[1-3],8\nn1,4\n")[1].problems[0].message
    )
