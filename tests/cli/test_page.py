"""`onrush inspect --html`, in a real browser."""

import json
from pathlib import Path

import pytest
from browser import Browser
from named_models import HOSTILE, STEERING, perceptron, succeed
from tiny_models import decoder, program, save


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def page(browser, folder):
    """Writes a page and opens it. No page may fail, log, or ask for anything but itself."""

    def check():
        browser.value("0")
        assert browser.faults == []
        assert {url for url in browser.requests if not url.startswith("data:")} <= {(folder / "page.html").as_uri()}

    def write(*arguments):
        check()
        succeed(program("onrush", "inspect", *arguments, "--html", "page.html"))
        browser.open(folder / "page.html")
        return browser

    browser.faults, browser.requests = [], []
    yield write
    check()


def figures(browser, section):
    return dict(browser.each(f"#{section} .figures div", "[it.firstChild.textContent, it.lastChild.textContent]"))


def rows(browser, selector):
    return browser.each(f"{selector} tbody tr", "[...it.cells].map(cell => cell.textContent)")


def boxes(browser, selector):
    return browser.each(f"{selector} > text.strong")


def test_the_figures_are_those_of_the_model(page):
    shown = page(perceptron("m.onnx"), "--dim", "rows=100")
    summary = figures(shown, "summary")
    # Three products of 100 x 256 x 256 with two more operations for each result, and three matrices of floats.
    flops, activation = 3 * (2 * 100 * 256 * 256 + 2 * 100 * 256), 100 * 256 * 4
    expected = {"ONNX nodes": "9", "dispatches": "3", "kernels": "1", "weights": "786 kB", "activations": "205 kB"}
    assert expected.items() <= summary.items()
    assert float(summary["arithmetic"].removesuffix(" MFLOP")) == pytest.approx(flops / 1e6, rel=0.01)

    [[kernel, calls, time, share, gflops, *_]] = rows(shown, "#kernels")
    assert (kernel, calls, time, share) == ("product_0", "3", summary["measured time"], "100.0%")
    seconds = float(time.split()[0]) * {"µs": 1e-6, "ms": 1e-3, "s": 1}[time.split()[1]]
    assert float(gflops) == pytest.approx(flops / seconds / 1e9, rel=0.03, abs=0.01)
    assert shown.each("#roofline .point.measured title")[0].startswith(f"product_0: {time}, {gflops} GFLOP/s")

    report = json.loads(shown.each("#report")[0])["parts"][0]
    assert report["memory"]["activations"] == [0, activation, 2 * activation, activation, 0]
    assert figures(shown, "memory")["live at the peak"] == "205 kB"
    assert not shown.each(".warning")


def test_a_node_and_its_kernel_select_each_other(page):
    shown = page(perceptron("m.onnx"), "--no-run")
    assert boxes(shown, "#before .selected") == ["MatMul", "Relu", "Add"]
    shown.click("#before button", "Collapse")
    assert sorted(boxes(shown, "#before .box")) == ["t2", "x", "▸ net"]
    shown.click("#before .group", "net")
    shown.click("#before .group", "layer.2")
    shown.click("#before .product", "Relu")
    assert "/net/layer.2/Relu" in shown.each("#details")[0]
    shown.click("#details a", "product_0")
    assert shown.each("#details ul")[:2] == [
        "MatMul /net/layer.2/MatMulRelu /net/layer.2/ReluAdd /net/layer.2/Add",
        "w2: float32, 262 kB",
    ]


@pytest.mark.parametrize("name", ["/net/layer.{layer}/{operator}", "node_{operator}_{layer}"])
def test_seven_thousand_nodes_start_as_a_few_boxes_and_each_can_be_found(page, name):
    shown = page(perceptron("m.onnx", layers=2400, width=4, name=name), "--no-run", "--disable", "simplify,sparsity")
    assert figures(shown, "summary")["ONNX nodes"] == "7,200"
    assert len(shown.each("#before .box")) < 150 and len(shown.each("#after .box")) < 150
    assert any("2400 × " in title for title in boxes(shown, "#before .box"))  # noqa: RUF001

    wanted = name.format(layer=1234, operator="Relu")
    shown.type("#search", wanted.upper())
    assert shown.each("#matches") == ["1 node, 1 step"]
    shown.press_enter()
    assert boxes(shown, "#before .selected.found") == ["Relu"] and wanted in shown.each("#details")[0]
    assert len(shown.each("#before .box")) < 300


def test_no_boxes_overlap_in_a_decoder(page, folder):
    shown = page(save(decoder(), folder), "--no-run")
    for pane in ["#before", "#after"]:
        shown.click(f"{pane} button", "Expand")
        places = shown.each(f"{pane} .box:not(.open) > .face", "it.getBoundingClientRect().toJSON()")
        assert len(places) > 10
        for at, a in enumerate(places):
            apart = (
                a["right"] < b["left"] or b["right"] < a["left"] or a["bottom"] < b["top"] or b["bottom"] < a["top"]
                for b in places[:at]
            )
            assert all(apart)


def test_hostile_names_stay_text(page):
    model = perceptron(f"{HOSTILE.replace('/', '')}.onnx", mark=HOSTILE, zeros=0.95)
    shown = page(model, "--memory-budget", "64MiB", "--dim", f"rows{HOSTILE}=1..8")
    shown.click("#before button", "Expand")
    shown.type("#search", "onerror")
    assert shown.each("#matches") == ["11 nodes, 5 steps"]
    shown.press_enter()
    assert len(shown.each("script")) == 2 and not shown.each("img")
    text = shown.value("document.querySelector('main').textContent + document.title")
    assert "</script><img src=x onerror=\"document.title='taken'\"><!--'\"&amp;\\u{1b}[2J" in text
    assert not set(text) & set(STEERING + "\n") - {"\n"} and not set(Path("page.html").read_text()) & set(STEERING)
    assert rows(shown, "#sparsity")[0][0].startswith("w0</script>")


def test_sparsity_and_offload_decisions_are_those_that_inspect_prints(page):
    perceptron("m.onnx", layers=2, width=512, zeros=0.9)
    succeed(program("onrush", "compile", "m.onnx", "--memory-budget", "32MB", "--dim", "rows=1..16"))
    shown, printed = page("m.rush"), json.loads(succeed(program("onrush", "inspect", "m.rush", "--json")))
    notes = [[it["weight"], f"{it['zeros'] / it['elements']:.1%}", it["choice"]] for it in printed["sparsity"]]
    assert len(notes) == 2 and [[row[0], row[2], row[4]] for row in rows(shown, "#sparsity")] == notes
    assert figures(shown, "offload")["budget"] == "32.0 MB"
    program_bytes = printed["budget"]["entries"][0]["program"]
    assert ["program and libraries", f"{program_bytes / 1e6:.2f} MB"] in [it[:2] for it in rows(shown, "#offload")]
    assert not shown.each("#before") and "does not hold the graph before fusion" in shown.each("#graphs")[0]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [("--target cuda:sm_80", "cuda:0"), ("--target aarch64", "aarch64"), ("--shard tensor=2", "2 ranks")],
)
def test_an_artifact_that_cannot_run_here_has_predicted_times(page, flags, reason):
    succeed(program("onrush", "compile", perceptron("m.onnx", layers=2), *flags.split()))
    shown = page("m.rush", "--dim", "rows=64")
    [warning] = shown.each(".warning")
    assert "predicted" in warning and reason in warning
    assert float(figures(shown, "summary")["predicted time"].split()[0]) > 0
    assert shown.each("#roofline .predicted") and not shown.each("#roofline .measured")


def test_sharding_shows_each_rank_and_its_collectives(page):
    shown = page(perceptron("m.onnx", layers=2), "--shard", "pipeline=2", "--dim", "rows=64")
    assert "pipeline=2 over 2 ranks" in shown.each("#sharding")[0]
    kinds = []
    for rank in range(2):
        shown.click(f"#sharding .scroll tr.link:nth-child({rank + 1})")
        assert shown.value("document.querySelector('#part').selectedIndex") == rank
        assert figures(shown, "summary")["weights"] == "262 kB"
        kinds.append(set(boxes(shown, "#after .collective")))
    assert kinds == [{"receive"}, {"send"}]


def test_the_page_is_named_in_any_of_the_usual_ways():
    succeed(program("onrush", "compile", perceptron("m.onnx", layers=1)))
    for arguments, name in [("m.rush --html", "m.html"), ("--html m.rush", "m.html"), ("m.rush --html -o a", "a")]:
        assert succeed(program("onrush", "inspect", *arguments.split(), "--no-run")).startswith(f"{name}: times pred")
        Path(name).unlink()
    running = program("onrush", "inspect", "m.rush", "--html")
    assert "running m.rush" in running.stderr and running.stdout == "m.html: times measured at rows=1\n"
    refused = program("onrush", "inspect", "m.rush", "--html", "m.rush")
    assert refused.returncode == 1 and "would replace the model" in refused.stderr
    assert program("onrush", "inspect", "m.rush", "--html", "--weights", "int8").returncode == 2
