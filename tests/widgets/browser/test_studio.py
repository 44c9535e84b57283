"""The Studio in real JupyterLab, on a laptop's screen and in a narrow window."""

import io
import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import kuberay_nb as kn
from kuberay_nb._sandbox import programs as sandbox_programs
from tests import programs
from tests.widgets.browser.test_model_fit import pick_slices

pytestmark = pytest.mark.browser

IMPORTS = "import kuberay_nb as kn, kuberay_widgets as kw\n"
CONNECTED = "k8s = kn.connect(sandbox=True, namespace={!r})\n"


def open_narrow(lab, cells, tmp_path, **env):
    lab.page.set_viewport_size({"width": 900, "height": 2200})
    lab.open(cells, env={"KUBECONFIG": tmp_path / "no-kubeconfig", **env})


def button(within, name):
    return within.get_by_role("button", name=name, exact=isinstance(name, str))


def type_in(within, label, text, role="textbox"):
    field = within.get_by_role(role, name=label, exact=True)
    field.fill(text)
    field.press("Enter")


def looker(lab, studio, prefix):
    """A check that a screen is whole and has its price, verdict and main button in view."""

    def look(name, *parts):
        footer = studio.locator(".krn-studio-footer")
        expect(footer).to_contain_text(re.compile(r"\$[\d.]+ an hour"))
        assert lab.out_of_view(studio, studio, footer, *parts) == [], name
        assert all(is_uncovered(part) for part in parts), name
        assert lab.clipped(studio) == [], name
        lab.screenshot(f"{prefix}-{name}", of=studio)

    return look


def is_uncovered(part):
    """Whether its lower edge shows, and is not scrolled under the footer."""
    expect(part).not_to_have_css("pointer-events", "none")  # which an answer has at first
    return part.evaluate(
        """part => {
            const box = part.getBoundingClientRect();
            return part.contains(document.elementFromPoint(box.x + box.width / 2, box.bottom - 3));
        }"""
    )


def test_from_a_70b_model_to_a_running_cluster_on_a_laptop_and_through_a_restart(
    k8s, sandbox_home, lab, tmp_path
):
    open_narrow(lab, [IMPORTS + "kw.Studio()"], tmp_path, KUBERAY_NB_HOME=sandbox_home)
    lab.resize()
    lab.run(0)
    studio = lab.output(0).locator(".krn-studio")
    look, question = looker(lab, studio, "studio"), studio.locator("[data-question]")

    expect(studio.locator("[data-chip]")).to_have_count(16)
    look("first", studio.locator(".krn-slice-stage"), button(studio, "Next: Review"))
    expect(studio.get_by_role("spinbutton")).to_have_count(1)
    button(studio, "General").click()
    type_in(studio, "Name", "llama")
    button(studio, "tpu").click()
    button(studio, "Model fit").click()
    studio.get_by_label("Task").select_option("LoRA fine-tuning")
    expect(button(studio, "Forget the model")).to_be_visible()
    expect(studio.get_by_text("not validated")).to_be_visible()
    pick_slices(studio, "v5p 2x2x4")
    expect(studio.locator("[data-group=tpu]")).to_contain_text("1 v5p 2x2x4 slice on 4 Pods")
    expect(studio.locator("canvas")).to_be_visible()
    look("model", studio.locator(".krn-trade-plot"))
    button(studio, "Spill volume").click()
    type_in(studio, "Data size", "3 TiB")
    expect(studio.locator("[data-warning=spill-too-small]")).to_be_visible()
    for part in ("[data-warning]", "[data-volume-bytes]", ".krn-plan", "[data-kind=ephemeral]"):
        expect(studio.locator(part)).to_contain_text("2.49 TiB")
    button(studio, "Give each Pod 2.49 TiB of disk").click()
    expect(studio.locator("[data-warning]")).to_have_count(0)
    expect(studio).not_to_contain_text(re.compile(r"2,?5\d\d ?Gi"))  # one size has one unit
    look("spill", studio.locator(".krn-plan"))

    lab.run(0)
    expect(studio.locator("[data-draft=llama]")).to_be_visible()
    lab.restart_kernel()
    lab.run(0)
    expect(studio.locator("[data-group=tpu]")).to_contain_text("v6e 4x4")
    lab.set_theme("dark")
    look("draft", button(studio, "Restore the draft"))
    button(studio, "Restore the draft").click()
    button(studio, "Connect").click()
    type_in(studio, "Namespace", k8s.namespace)
    button(studio, "Connect").last.click()
    expect(studio).to_contain_text(f"Connected to context sandbox · namespace {k8s.namespace}")
    look("connect", button(studio, "Connect").last)
    button(studio, "Next: Design").click()
    button(studio, "Spill volume").click()
    expect(studio.get_by_label("Data size")).to_have_value("3 TiB")
    button(studio, "Model fit").click()
    expect(studio.get_by_label("Task")).to_have_value("LoRA fine-tuning")
    button(studio, "Find hardware").click()
    type_in(studio, "Chips, at least", "8")
    button(studio, "Find").click()
    expect(studio.locator("[data-candidate='1 v5p 2x2x2 slice']")).to_contain_text("room for 1")
    look("hardware")

    button(studio, "Next: Review").click()
    expect(studio.locator("[data-fits=false]")).to_contain_text("There are no v5p 2x2x4 nodes here")
    look("nearest", button(studio, "Use the nearest design"), button(studio, "Launch…"))
    expect(studio).not_to_contain_text(re.compile(r"cloud\.google\.com/|check=|\.nearest"))
    button(studio, "Use the nearest design").click()
    changes = "Changed.*v5p 2x2x2 instead of.*HBM.*1.48 TiB to 760 GiB.*2.49 TiB to 4.86 TiB.*price"
    expect(studio.locator(".krn-studio-news")).to_contain_text(re.compile(changes))
    look("nearest-taken", studio.locator(".krn-studio-news"), button(studio, "Undo"))
    button(studio, "Undo").click()
    expect(studio.get_by_role("row", name="v5p 2x2x4")).to_contain_text("spills to 2.49 TiB")
    button(studio, "Redo").click()
    expect(studio.get_by_role("row", name="v5p 2x2x2")).to_contain_text("spills to 4.86 TiB")
    expect(studio.locator("[data-fits=true]")).to_be_visible()
    expect(studio.locator(".krn-studio-verdict")).to_contain_text("No known mistake")
    button(studio, "Placement").click()
    expect(studio.locator("[data-pool=v5p-2x2x2] [data-groups]")).to_have_count(2)
    look("placement", button(studio, "Undo"))
    lab.set_theme("light")
    lab.resize(900)
    of_design = ("Slice", "Model fit", "Pods", "Spill volume", "Environment")
    for page in ("Placement", "Price", "YAML", "Python", "Design", *of_design, "Review"):
        button(studio, page).click()
        expect(button(studio, page)).to_have_class(re.compile("krn-studio-current"))
        if page == "Model fit":
            expect(studio.locator(".krn-studio-offer")).to_contain_text("v5p 2x2x2 holds it")
        if page == "Spill volume":
            studio.locator(".krn-kinds").evaluate("kinds => kinds.scrollIntoView()")
        look(f"900-{page}")
    button(studio, "Cloud").click()
    for label, text in {
        "Project": "my-project",
        "Location": "us-east5",
        "GKE cluster": "c",
    }.items():
        type_in(studio, label, text)
    assert studio.get_by_role("cell", name="Ray operator").bounding_box()["width"] > 90
    look("900-Cloud", button(studio, "Apply…"))
    button(studio, "Review").click()
    lab.resize()
    button(studio, "Launch…").click()
    expect(question).to_contain_text(re.compile(rf"sandbox.*{k8s.namespace}.*8 TPU chips.*\$\d"))
    assert k8s.clusters().empty
    look("launch", question, button(studio, "Launch llama"))

    button(studio, "Launch llama").dblclick()
    expect(studio.locator("[data-pod][data-ready=true]")).to_have_count(3, timeout=300_000)
    assert lab.clipped(studio) == []
    lab.screenshot("studio-dashboard", of=studio)
    [group] = k8s.cluster("llama").spec.workers
    assert group.accelerator == kn.Slice("v5p", "2x2x2")
    assert group.spill.size_bytes * group.pods > 3 * 2**41

    button(studio, "Clusters").click()
    expect(studio.locator("[data-cluster=llama]")).to_contain_text("3 of 3 Pods ready")
    button(studio, "Delete…").click()
    expect(question).to_contain_text(re.compile(rf"Delete llama.*{k8s.namespace}.*\$\d"))
    expect(studio.locator(".krn-studio-footer")).to_be_hidden()
    assert lab.out_of_view(studio, studio, button(studio, "Delete llama")) == []
    lab.screenshot("studio-delete", of=studio)
    button(studio, "Delete llama").click()
    expect(studio).to_contain_text("Deleted llama")
    expect(studio.locator("[data-cluster]")).to_have_count(0)
    assert k8s.clusters().empty
    expect(studio.get_by_role("alert")).to_have_count(0)
    assert lab.console_errors == []
    assert lab.outside_requests == []


def test_the_nearest_design_is_never_one_too_small_for_the_model(lab, tmp_path):
    pools = '{"small": {"tpu": "v4 2x2x1"}, "cpu": {"machine_type": "n2-standard-16"}}'
    open_narrow(
        lab,
        [IMPORTS + f"kw.Studio(inventory=kn.Inventory({pools}))"],
        tmp_path,
        KUBERAY_NB_HOME=tmp_path,
    )
    lab.run(0)
    studio = lab.output(0)
    button(studio, "Review").click()
    expect(button(studio, "Use the nearest design")).to_be_visible()
    button(studio, "Design").click()
    button(studio, "Model fit").click()
    studio.get_by_label("Task").select_option("Serving")
    expect(button(studio, "Forget the model")).to_be_visible()
    pick_slices(studio, "v4 2x2x2")
    button(studio, "Review").click()
    expect(studio).to_contain_text("No small change fits here and still holds the model")
    expect(button(studio, "Use the nearest design")).to_have_count(0)
    assert lab.console_errors == []


def test_the_keyboard_alone_reaches_the_confirmation(k8s, sandbox_home, lab, tmp_path):
    cell = IMPORTS + CONNECTED.format(k8s.namespace) + "kw.Studio(k8s)"
    open_narrow(lab, [cell], tmp_path, KUBERAY_NB_HOME=sandbox_home)
    lab.run(0)
    studio, keys = lab.output(0), lab.page.keyboard

    def tab_to(control):
        expect(control).to_be_visible()
        for _ in range(80):
            keys.press("Tab")
            if control.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {control}")

    button(studio, "Design").focus()
    tab_to(button(studio, "+ GPU group"))
    keys.press("Enter")
    expect(studio.get_by_label("Group name")).to_have_value("gpu")
    tab_to(studio.get_by_label("Replicas"))
    keys.type("3\n")
    expect(studio.locator("[data-group=gpu]")).to_contain_text("3 Pods")
    lab.screenshot("studio-gpu", of=studio)
    tab_to(button(studio, "Next: Review"))
    keys.press("Enter")
    expect(button(studio, "Review")).to_be_focused()
    expect(studio.locator("[data-fits]")).to_have_attribute("data-fits", "false")
    tab_to(button(studio, "Check again"))
    lab.screenshot("studio-no-room", of=studio)
    button(studio, "Summary").focus()
    tab_to(studio.get_by_label("Name"))
    keys.type("typed\n")
    expect(studio.locator("[data-fits]")).to_have_attribute("data-fits", "false")
    tab_to(button(studio, "Launch…"))
    keys.press("Space")
    expect(studio.locator("[data-question]")).to_contain_text(re.compile("Launch typed.*8 Pods"))
    expect(button(studio, "Cancel")).to_be_focused()
    keys.press("Enter")
    expect(studio.locator("[data-question]")).to_have_count(0)
    expect(button(studio, "Launch…")).to_be_focused()
    assert k8s.clusters().empty
    assert lab.console_errors == []


def test_rendered_files_are_opened_edited_and_launched_as_a_job_and_a_service(
    k8s, kubectl, sandbox_home, lab, tmp_path
):
    head = kn.Head(node_selector={"pool": "absent"})  # so that no Ray starts
    tpu = kn.WorkerGroup("tpu", accelerator=kn.Slice("v6e", "8x8"), memory="100Gi")
    text = kn.ClusterSpec("mine", head=head, workers=[tpu]).to_yaml()
    files = {
        "overlay/ray.yaml": text,
        "overlay/kustomization.yaml": "namePrefix: prod-\nresources: [ray.yaml]\n",
        "chart/Chart.yaml": "apiVersion: v2\nname: ray\nversion: 1.0.0\n",
        "chart/templates/ray.yaml": text.replace("mine", "{{ .Values.head.name }}"),
        "values.yaml": "head: {name: charted}\n",
        "ray.yaml.j2": "{% if tpu %}\n" + text + "{% endif %}\n",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    tools = Path(programs.require("helm")), sandbox_programs.locate()["kubectl"]
    path = os.pathsep.join([*(str(tool.parent) for tool in tools), os.environ["PATH"]])
    cell = f"%cd -q {tmp_path}\n" + IMPORTS + "kw.Studio()"
    open_narrow(lab, [cell], tmp_path, KUBERAY_NB_HOME=sandbox_home, PATH=path)
    lab.run(0)
    studio = lab.output(0)

    button(studio, "Open and save").click()
    type_in(studio, "File to open", "ray.yaml.j2")
    button(studio, "Open").click()
    expect(studio.get_by_role("alert")).to_contain_text("Jinja template")
    for file, chart, name in (("overlay", "", "prod-mine"), ("values.yaml", "chart", "charted")):
        button(studio, "Open and save").click()
        type_in(studio, "File to open", file)
        type_in(studio, "Helm chart", chart)
        button(studio, "Open").click()
        expect(studio).to_contain_text(f"{name}, a cluster")

    button(studio, "Model fit").click()
    studio.get_by_label("Task").select_option("Serving")
    expect(button(studio, "Forget the model")).to_be_visible()
    type_in(studio, "Batch", "128", role="spinbutton")
    button(studio, "Spill volume").click()
    type_in(studio, "Data size", "10Ti")
    expect(studio.locator("[data-warning=spill-too-small]")).to_be_visible()

    def expect_the_inputs():
        for _ in range(2):  # for a moment, a page shows what it had at the last visit
            button(studio, "Model fit").click()
            expect(studio.get_by_label("Task")).to_have_value("Serving")
            expect(studio.get_by_label("Batch", exact=True)).to_have_value("128")
            button(studio, "Spill volume").click()
            expect(studio.get_by_label("Data size")).to_have_value("10Ti")

    button(studio, "Connect").click()
    type_in(studio, "Namespace", k8s.namespace)
    button(studio, "Connect").last.click()
    expect(studio).to_contain_text("Connected to context sandbox")
    button(studio, "Next: Design").click()
    expect_the_inputs()
    button(studio, "Pods").click()
    type_in(studio, "Group name", "renamed")
    expect(studio.locator("[data-group=renamed]")).to_be_visible()
    button(studio, "Undo").click()
    expect(studio.get_by_label("Group name")).to_have_value("tpu")
    expect(studio.locator(".krn-studio-news")).to_contain_text("Undid the change to tpu")
    type_in(studio, "Memory request", "80Gi")
    type_in(studio, "Pod memory", "120Gi")
    type_in(studio, "Autoscale to", "")
    expect(studio.locator("[data-group=tpu]")).to_contain_text("with no limit")
    expect(studio.get_by_label("Memory request")).to_have_value("80Gi")
    expect_the_inputs()

    button(studio, "Save as profile").click()
    type_in(studio, "Profile name", "ours")
    type_in(studio, "File", "team.yaml")
    button(studio, "Save profile").click()
    button(studio, "+ From a profile").click()
    expect(studio.locator("[data-profile=ours]")).to_contain_text("team.yaml")

    for kind, field in (("job", "Command"), ("service", "Import path")):
        button(studio, "Review").click()
        studio.get_by_label("Launch as").select_option(f"A {kind}")
        expect(studio.get_by_label(field)).to_be_visible()
        expect(
            studio.locator(".krn-studio-finding").get_by_text("spill plan needs")
        ).to_be_visible()
        button(studio, "Launch…").click()
        expect(studio.locator("[data-question]")).to_contain_text(f"Launch asa {kind}")
        expect(
            studio.locator(".krn-studio-question [data-warning=spill-too-small]")
        ).to_be_visible()
        button(studio, "Launch charted").click()
        expect(studio).to_contain_text(f"studio.k8s.{kind}('charted')")
        lab.screenshot(f"studio-{kind}", of=studio)
        live = kubectl("-n", k8s.namespace, "get", f"ray{kind}", "charted", "-o", "yaml")
        pod = kn.load(io.StringIO(live)).cluster.group("tpu").to_manifest()["template"]["spec"]
        sides = pod["containers"][0]["resources"]
        assert (sides["requests"]["memory"], sides["limits"]["memory"]) == ("80Gi", "120Gi")
    assert lab.console_errors == []


def test_every_widget_works_on_a_server_without_anywidget(lab_without_anywidget, tmp_path):
    lab = lab_without_anywidget
    cells = [
        IMPORTS + "from tests.views.states import FedCluster, running",
        *(f"kw.{name}()" for name in ("SliceDesigner", "ModelFitter", "SpillPlanner", "Studio")),
        "kw.Dashboard(FedCluster(running()))",
    ]
    open_narrow(lab, cells, tmp_path, PYTHONPATH=Path(__file__).parents[3])
    lab.run(*range(len(cells)))
    designer, fitter, planner, studio, dashboard = map(lab.output, range(1, len(cells)))
    hourly = fitter.locator(".krn-stat", has_text="Price an hour")

    designer.get_by_label("Generation").select_option("v5p")
    expect(designer.locator("[data-slice]").first).to_have_attribute("data-slice", "v5p 2x2x4")
    lab.resize()
    assert lab.out_of_view(fitter, hourly, fitter.locator(".krn-trade")) == []
    lab.resize(900)
    for card, price in (
        (designer, designer.locator(".krn-stat", has_text="Price")),
        (fitter, hourly),
        (planner, planner.locator("[data-cost]")),
    ):
        assert lab.out_of_view(card, price) == []
        assert lab.clipped(card.locator(".krn-card")) == []
    pick_slices(fitter, "v5p 4x4x4")
    fitter.get_by_label("Task").select_option("Serving")
    expect(fitter.get_by_label("KV cache")).to_be_visible()
    type_in(planner, "Data size", "1,5 TB")
    expect(planner.get_by_role("alert")).to_contain_text("ambiguous")
    expect(dashboard.locator("[data-chip][data-busy=true]")).to_have_count(16)

    mine = tmp_path / "mine.yaml"
    group = kn.WorkerGroup("mine", accelerator=kn.Slice("v5e", "2x2"))
    text = kn.ClusterSpec("team", workers=[group]).to_yaml()
    mine.write_text(text.replace("team", "$TEAM").replace("numOfHosts: 1", "numOfHosts: 4"))
    button(studio, "Open and save").click()
    with lab.page.expect_file_chooser() as chooser:
        button(studio, re.compile("Upload")).click()
    chooser.value.set_files(mine)
    studio.get_by_label("TEAM").fill("vision")
    lab.screenshot("studio-open", of=studio)
    button(studio, "Open this design").click()
    expect(studio).to_contain_text("vision, a cluster")
    expect(studio.locator("[data-chip]")).to_have_count(4)
    studio.get_by_label("Generation").select_option("v5p")
    expect(studio.locator(".krn-solid")).to_be_visible()
    lab.screenshot("studio-slice", of=studio)
    button(studio, "Undo").click()
    button(studio, "Next: Review").click()
    button(studio, "Fix…").first.click()
    expect(studio.get_by_role("region", name="The change")).to_contain_text("numOfHosts: 1")
    lab.screenshot("studio-fix", of=studio)
    button(studio, "Apply the fix").click()
    button(studio, "YAML").click()
    expect(studio.get_by_role("region", name="YAML")).to_contain_text("numOfHosts: 1")

    beside = "---\napiVersion: v1\nkind: ServiceAccount\nmetadata: {name: ours}\n"
    mine.write_text(f"# Mine.\n{text}{beside}")
    button(studio, "Open and save").click()
    type_in(studio, "File to open", str(mine))
    button(studio, "Open").click()
    studio.get_by_label("Slices", exact=True).fill("2")
    button(studio, "Open and save").click()
    expect(studio.get_by_label("File to save")).to_have_value(str(mine))
    button(studio, "Save").click()
    expect(studio).to_contain_text("Saved team")
    assert mine.read_text().startswith("# Mine.")
    assert mine.read_text().endswith(beside)
    assert kn.load(mine).group("mine").replicas == 2

    other = tmp_path / "other.yaml"
    logs_in = group.replace(env={"DB_PASSWORD": "${PW}"})
    kn.ClusterSpec("other", workers=[logs_in]).save(other)
    look = looker(lab, studio.locator(".krn-studio"), "studio-plain")
    type_in(studio, "File to save", str(other))
    button(studio, "Save").click()
    expect(studio.locator("[data-question]")).to_contain_text("holds another RayCluster")
    look("save-where", studio.locator("[data-question]"), button(studio, "Save it there"))
    button(studio, "Cancel").click()
    type_in(studio, "File to open", str(other))
    button(studio, "Open").click()
    expect(studio.get_by_label("PW")).to_have_attribute("type", "password")
    studio.get_by_label("PW").fill("not-a-real-credential")
    button(studio, "Open this design").click()
    expect(studio).to_contain_text("other, a cluster")
    lab.set_theme("dark")
    studio.get_by_label("Slices", exact=True).fill("0")
    button(studio, "Spill volume").click()
    expect(studio.locator("[data-group=mine]")).to_contain_text("0 Pods")
    type_in(studio, "Data size", "lots")
    expect(studio.locator("[data-warning=not-taken]")).to_be_visible()
    button(studio, "Slice").click()
    expect(studio.get_by_text(re.compile(r"\$\d"))).to_have_count(1)
    button(studio, "Undo").click()
    look("undone", button(studio, "Redo"))
    button(studio, "Redo").click()
    expect(studio.get_by_label("Slices", exact=True)).to_have_value("0")
    button(studio, "Open and save").click()
    expect(studio.get_by_label("File to save")).to_have_value(str(other))

    lab.run("kw.Studio")
    button(studio, "Restore the draft").click()
    button(studio, "Review").click()
    expect(studio).to_contain_text("The value of $PW is missing")
    look("fill-in", button(studio, "Fill in"))
    studio.get_by_label("Its value").fill("not-a-real-credential")
    studio.get_by_label("Its value").press("Enter")
    expect(button(studio, "Fill in")).to_have_count(0)

    expect(studio.get_by_role("alert")).to_have_count(0)
    expect(lab.page.locator(".jupyter-widgets-error-widget")).to_have_count(0)
    # The probes that find anywidget missing are never displayed, but the console logs them.
    assert [error for error in lab.console_errors if "anywidget" not in error.lower()] == []
