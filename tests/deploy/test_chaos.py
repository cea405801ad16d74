"""`a2a-mesh-sim chaos --prometheus` loads alert rules, and reports those whose condition held."""

import json
import os
import subprocess
from pathlib import Path

SIM = Path(os.environ["A2A_MESH_BIN"]).with_name("a2a-mesh-sim")
SCENARIO = """
duration = "12s"
zones.dc.nodes = 2
zones.shop = { nodes = 2, nat = "symmetric", one_nat = true, invited = true }
agents.pricing = { on = ["dc-1"] }
agents.camera = { on = ["shop-1"] }
workloads.tills = { targets = ["pricing", "camera"], through = ["shop-2"], keys = 0 }
settings.mesh.suspect_timeout = "1s"
"""


def chaos(folder, *options):
    (folder / "shop.toml").write_text(SCENARIO)
    command = [SIM, "chaos", "shop.toml", "--json", "--prometheus", "127.0.0.1:0", *options]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def test_the_shipped_rules_notice_a_crash_while_boxes_behind_one_nat_are_served(tmp_path):
    run = chaos(tmp_path, "--set", 'faults = [{ kind = "crash", nodes = ["dc-2"] }]')
    assert run.returncode == 0, run.stdout + run.stderr
    report = json.loads(run.stdout)
    [alert] = [it for it in report["alerts"] if it["name"] == "A2AMeshCoreNodeDown"]
    assert (alert["labels"]["node"], alert["fired"]) == ("dc-2", None)
    assert report["groups"]["by_worker_zone"].keys() == {"dc", "shop"}


def test_a_rule_of_ones_own_is_reported_as_fired(tmp_path):
    rule = {"alert": "Mine", "expr": 'up{instance="shop-1"} == 1'}
    (tmp_path / "mine.yml").write_text(json.dumps({"groups": [{"name": "a", "rules": [rule]}]}))
    run = chaos(tmp_path, "--rules", "mine.yml", "--set", 'duration = "5s"')
    assert run.returncode == 0, run.stdout + run.stderr
    [alert] = json.loads(run.stdout)["alerts"]
    assert alert["name"] == "Mine" and alert["fired"] is not None


def test_bad_rules_stop_the_run_before_it_begins(tmp_path):
    (tmp_path / "bad.yml").write_text("groups: [{ name: a, rules: [{ alert: Bad, expr: '(' }] }]")
    run = chaos(tmp_path, "--rules", "bad.yml")
    assert run.returncode == 2 and "parse error" in run.stderr, run.stderr
