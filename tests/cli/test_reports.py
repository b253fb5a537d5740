import configparser
import os
from pathlib import Path

import pytest


def test_doctor(kiln, machine):
    assert {"version", "device", "devices", "libraries", "plugins", "cache"} <= machine.keys()
    assert machine["problems"] == []
    assert any(each["name"] == "conv1d" and each["loaded"] for each in machine["plugins"])
    assert "conv1d" in kiln("doctor").stdout


def test_doctor_fails_for_a_broken_plugin(kiln):
    Path("more").mkdir()
    Path("more", f"broken{kiln.suffix}").write_text("not a library")
    report = kiln.json("doctor", "--set", "plugins.path=more", status=1)
    assert [each for each in report["plugins"] if "broken" in each["path"] and not each["loaded"]]
    assert report["problems"]


def test_list_filters(probe):
    assert "conv1d.update" in probe("list").stdout
    family = probe("list", "conv1d").stdout
    assert "conv1d.update" in family
    assert "probe" not in family
    assert 'Did you mean "conv1d.forward"?' in probe.refuses("list", "conv1d.forwrd")


def test_list_shows_an_op_in_full(probe):
    (op,) = probe.json("list", "probe.copy")["ops"]
    assert [(each["name"], each["kind"], each["direction"], each["optional"]) for each in op["params"]] == [
        ("items", "tensors", "in", False),
        ("spill", "bool", "in", True),
        ("refuse", "int", "in", True),
        ("copies", "tensors", "out", False),
    ]
    assert {each["name"] for each in op["providers"]} == {"probe.picky", "probe.cpu", "probe.cuda"}
    assert [(each["key"], each["candidates"]) for each in op["tuning"]] == [("level", "1 2 3")]
    shown = probe("list", "probe.copy").stdout
    assert all(word in shown for word in ["copies", "probe.cuda", "1 2 3", "large_spill"])


def test_config_layers_and_origins(probe):
    Path("my.ini").write_text("[kiln]\ncache_size = 7\ntarget = sm_80\n")
    options = ["--config", "my.ini", "--set", "kiln.target=sm_86", "--set", "probe.copy.level=3"]
    options += ["--set", "probe.copy@sm_90.level=2"]
    shown = probe("config", *options).stdout
    parsed = configparser.ConfigParser(strict=False, interpolation=None)
    parsed.read_string(shown)
    assert parsed["kiln"]["cache_size"] == "7"
    assert parsed["kiln"]["target"] == "sm_86"
    assert parsed["probe.copy"]["level"] == "3"
    assert parsed["probe.copy @ sm_90"]["level"] == "2"
    assert "my.ini" not in shown
    origins = probe("config", "--origin", *options).stdout.splitlines()
    assert [line for line in origins if line.startswith("cache_size = 7") and line.endswith("my.ini:2")]


def test_config_can_be_read_back(kiln):
    first = kiln("config", "--origin", "--set", "kiln.cache_size=9", "--device", "cpu").stdout
    Path("saved.ini").write_text(first, encoding="utf-8")
    again = kiln("config", "--config", "saved.ini")
    assert "cache_size = 9\n" in again.stdout
    assert "device = cpu\n" in again.stdout
    assert again.stderr == ""


def test_bad_config(kiln):
    Path("my.ini").write_text("[conv1d.forward]\nprovder = conv1d.cpu\n")
    assert 'my.ini:2: unknown key "provder"' in kiln.refuses("list", "--config", "my.ini")
    assert "absent.ini" in kiln.refuses("config", "--config", "absent.ini")
    assert "cuda:N" in kiln.refuses("config", "--device", "gpu")


def test_json_keeps_text(kiln):
    name = "é 窯 🔥"
    assert kiln.json("cache", "--set", f"kiln.cache={name}")["folder"].endswith(name)


@pytest.mark.usefixtures("posix")
def test_json_survives_any_file_name(kiln):
    name = os.fsdecode(b'a"b\\c\x01\xff\xe0\x80')
    assert kiln.json("cache", "--set", f"kiln.cache={name}")["folder"].endswith('a"b\\c\x01' + "\ufffd" * 3)


def test_set_takes_one_providers_key_after_an_architecture(probe):
    settings = probe.json("config", "--set", "probe.copy@sm_90.probe.cpu.level=2")["settings"]
    assert ("probe.copy @ sm_90", "probe.cpu.level") in [(each["section"], each["key"]) for each in settings]


def test_config_quotes_what_would_be_read_as_a_comment(kiln):
    name = "a ;b # it's"
    Path("saved.ini").write_text(kiln("config", "--set", f"libraries.search={name}").stdout, encoding="utf-8")
    settings = kiln.json("config", "--config", "saved.ini")["settings"]
    assert [each["value"][-len(name) :] for each in settings if each["key"] == "search"] == [name]


def test_report_holds_each_part_and_its_failures(probe):
    done = probe("report", "probe", "--out", "é 窯.txt", status=1)
    assert not done.stdout and "é 窯.txt" in done.stderr
    written = Path("é 窯.txt").read_text(encoding="utf-8")
    assert probe("doctor").stdout in written and probe("selftest", "probe", status=1).stdout in written
    assert "nothing was timed" in written


def test_report_refuses_before_it_replaces_a_file(probe):
    probe("report", "probe.copy/fine")
    written = Path("kiln-report.txt").read_bytes()
    assert 'Did you mean "refused"?' in probe.refuses("report", "refusd")
    assert "--json" in probe.refuses("report", "--json", status=2)
    assert "cannot write" in probe.refuses("report", "--out", "absent/report.txt")
    assert Path("kiln-report.txt").read_bytes() == written
