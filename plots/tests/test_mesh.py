import pytest

from looking import items, points, words
from rdmabench_plots.node import ReportError
from samples import report, result

HEADING = "bw write: Bandwidth by pair, 4 KiB"


def mesh(ranks, figure, results=(), lost=(), **case):
    matrix = [[None if c == s else figure(c, s) for s in range(ranks)] for c in range(ranks)]
    usual = {"case": 0, "name": "bw write", "size_bytes": 4096, "metric": "gbits_per_sec"}
    found = {"pattern": "pairs", "ranks": ranks, "omitted_results": 7}
    found["cases"] = [usual | {"typical": 10, "matrix": matrix} | case]
    found["lost_ranks"] = [{"rank": rank, "reason": "it left"} for rank in lost]
    hosts = [{"role": "client", "rank": n, "hostname": f"<n{n}>"} for n in range(ranks)]
    return report(list(results)) | {"hosts": hosts, "mesh": found}


def flow(client, server, **params):
    ends = {"client": {"rank": client, "hostname": f"<n{client}>"}, "server": {"rank": server}}
    return result(**params) | {"ends": ends}


def slow_client(rank):
    return [{"rank": rank, "as_client": True, "as_server": False, "median": 3}]


def test_the_matrix_is_the_only_picture_and_has_clients_in_rows(draw):
    flows = [flow(0, server, size_bytes=size) for server in (1, 2) for size in (64, 4096)]
    document = mesh(4, lambda c, s: 10 * c + s, flows, lost=[3], slow_hosts=slow_client(1))
    ((heading, figure),) = draw(r=document).items()
    axes, bar = figure.axes
    assert (heading, bar.get_ylabel()) == (HEADING, "Bandwidth (Gbit/s)")
    assert axes.images[0].get_array()[1].tolist() == [10, None, 12, 13]
    slow, lost = points(axes)
    assert (slow[0][1], lost[0][1], lost[1][0]) == (1, 3, 3)


@pytest.mark.parametrize(("metric", "worst"), [("gbits_per_sec", 3), ("p50", 30)])
def test_one_bad_pair_survives_in_a_wide_matrix(draw, metric, worst):
    document = mesh(257, lambda *pair: worst if pair == (256, 41) else 10, metric=metric)
    (figure,) = draw(r=document).values()
    grid = figure.axes[0].images[0].get_array()
    assert (grid.shape, grid[128, 20], (grid != 10).sum()) == ((129, 129), worst, 1)
    assert "worst of 2 by 2 pairs" in words(figure)


def test_cases_of_one_name_and_size_are_told_apart(draw):
    document = mesh(2, lambda *_: 10, [flow(0, 1, depth=4**n) | {"case": n} for n in (0, 1)])
    document["mesh"]["cases"] = [document["mesh"]["cases"][0] | {"case": n} for n in range(3)]
    assert list(draw(r=document)) == [f"{HEADING}, {x}" for x in ("depth 1", "depth 4", "case 2")]


def test_without_tables_the_page_names_lost_ranks_and_failed_flows(html):
    found = html(r=mesh(8, lambda *_: 10, lost=[5], failed_flows=14))
    assert items(found) == ["rank 5: it left"]
    assert "failed flows: 1, the first being bw write." in found


def test_a_rank_outside_the_mesh_is_named(draw):
    with pytest.raises(ReportError, match=r"slow_hosts\[0\].rank should be a rank below 2"):
        draw(r=mesh(2, lambda *_: 1, slow_hosts=slow_client(2)))


@pytest.mark.parametrize("matrix", [[[1, 2], [3]], [[1]], [[1, "x"], [1, 1]], [[1, -1], [1, 1]]])
def test_a_damaged_matrix_is_named(draw, matrix):
    with pytest.raises(ReportError, match=r"mesh.cases\[0\].matrix should be 2 rows of 2"):
        draw(r=mesh(2, lambda *_: 1, matrix=matrix))
