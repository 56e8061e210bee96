import re
from dataclasses import dataclass, fields

import pytest

from beam_jobs import template
from beam_jobs.cli.job import JOBS, Job, job_class
from beam_jobs.cli.options import job_from, job_parser
from beam_jobs.cli.settings import setting
from shardmill.errors import UsageError

IMAGE = "us-central1-docker.pkg.dev/my-project/shardmill/shardmill:1"
GRAPH = "gs://work/staging/template_launches/2026-01-02_03_04_05-678/job_object"
LAUNCHER = [
    "--runner=DataflowRunner",
    "--project=my-project",
    "--region=us-central1",
    "--job_name=my-job",
    f"--template_location={GRAPH}",
    "--staging_location=gs://work/staging",
    "--temp_location=gs://work/temp",
    "--service_account_email=shardmill-worker@my-project.iam.gserviceaccount.com",
    '--labels={"goog-dataflow-provided-template-type":"flex"}',
    "--max_num_workers=5",
]


@dataclass(frozen=True, kw_only=True)
class Novel(Job):
    """A job that came later."""

    flavour: str = setting("sweet", "how it tastes", choices=["sweet", "sour"])


def arguments(**parameters):
    return [*LAUNCHER, *(f"--{name}={value}" for name, value in parameters.items())]


def parsed(job="text-chunks", **parameters):
    given = arguments(job=job, out="gs://data/out", **parameters)
    command, name, *rest = template.build_command(given, IMAGE)
    assert (command, name) == ("build", job)
    return job_parser(name).parse(rest)


def declared():
    return {parameter["name"]: parameter for parameter in template.metadata()["parameters"]}


def test_every_setting_of_every_job_is_a_parameter():
    parameters = declared()
    for job in JOBS:
        renamed = {"update": "update_dataset", "labels": "class_labels"}
        assert {renamed.get(f.name, f.name) for f in fields(job_class(job))} <= set(parameters)
        assert re.match(parameters["job"]["regexes"][0], job)
    assert [name for name, p in parameters.items() if not p.get("isOptional")] == ["job", "out"]
    assert all(p["label"] and p["helpText"] for p in parameters.values())  # gcloud insists
    assert not re.match(parameters["out"]["regexes"][0], "out/chunks")


def test_no_parameter_takes_the_name_of_one_of_beams_options():
    from apache_beam.options.pipeline_options import PipelineOptions

    assert not set(declared()) & set(PipelineOptions([]).get_all_options())


def test_update_goes_by_another_name():
    given = ["--job=random-chunks", "--template_location=gs://b/t", "--update_dataset=true"]
    assert "--update=true" in template.build_command(given, None)


def test_a_new_job_appears_by_itself(monkeypatch):
    monkeypatch.setitem(JOBS, "novel", "novel")
    monkeypatch.setattr(
        "beam_jobs.cli.options.find_job",
        lambda name: Novel if name == "novel" else job_class(name),
    )
    assert declared()["flavour"] == {
        "name": "flavour",
        "label": "Flavour",
        "helpText": "For novel: how it tastes (default: sweet) [sweet|sour].",
        "isOptional": True,
        "regexes": ["^(sweet|sour)$"],
    }
    assert parsed("novel", flavour="sour").flavour == "sour"


@pytest.mark.extras
def test_googles_client_knows_every_field_of_the_metadata():
    import json

    dataflow = pytest.importorskip("google.cloud.dataflow_v1beta3")
    message = dataflow.TemplateMetadata.from_json(json.dumps(template.metadata()))
    assert [parameter.name for parameter in message.parameters] == list(declared())


def test_parameters_give_the_same_job_as_the_command_line():
    options = parsed(
        "piano-rolls",
        inputs="gs://data/a,b/ 'test=gs://data/my songs/*.mid'",
        transpose="-3:3",
        overwrite="True",
        force_unlock="false",
        seed="",
    )
    command = ["gs://data/a,b/", "test=gs://data/my songs/*.mid", "-o", "gs://data/out"]
    expected = job_parser("piano-rolls").parse([*command, "--transpose", "-3:3", "--overwrite"])
    assert job_from("piano-rolls", options) == job_from("piano-rolls", expected)


def test_the_launchers_options_reach_beam_unchanged():
    options = parsed()
    assert options.runner == "DataflowRunner"
    assert options.beam == [*LAUNCHER[1:], f"--sdk_container_image={IMAGE}"]
    assert parsed(sdk_container_image="own").beam[len(LAUNCHER) - 1 :] == [
        "--sdk_container_image=own"
    ]


@pytest.mark.parametrize("value", [True, False])
def test_switches_that_take_no_value_elsewhere_take_one_here(value):
    options = parsed(verbose=str(value).lower(), no_use_public_ips=str(value).lower())
    assert options.verbose is value
    assert [o for o in options.beam if "public_ips" in o] == ["--no_use_public_ips"] * value


def test_an_option_that_only_the_launcher_knows_is_reported_and_left_out(capsys):
    assert parsed(launcher_novelty="1").beam == parsed().beam
    assert "ignoring --launcher_novelty" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (arguments(), "the parameter job is missing"),
        (arguments(job="text-chunk"), "Did you mean text-chunks"),
        (arguments(job="text-chunks", chunk_sise=4), "Did you mean chunk_size"),
        (arguments(job="text-chunks", n_mels=4), "not a parameter of text-chunks, but of spec"),
        (arguments(job="random-chunks", inputs="gs://a"), "not a parameter of random-chunks"),
        (arguments(job="text-chunks", inputs="gs://it's"), "inputs: No closing quotation"),
        (arguments(job="text-chunks", verbose="maybe"), "'maybe' is not true or false"),
        (arguments(job="text-chunks", dry_run="true"), "does not go with a template"),
        (["--job=text-chunks"], "--template_location is missing"),
        (["text-chunks"], "not of the form --name=value"),
    ],
)
def test_mistakes(given, message):
    with pytest.raises(UsageError, match=message):
        template.build_command(given, IMAGE)
