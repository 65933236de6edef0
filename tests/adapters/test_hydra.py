import shutil
import sys
import textwrap

import pytest

from sweepery.tasks.recipes.options import NAMES

APP = """
    import logging
    import os
    from pathlib import Path

    import hydra
    from hydra.core.hydra_config import HydraConfig
    from omegaconf import OmegaConf

    OmegaConf.register_new_resolver("twice", lambda x: 2 * x)

    @hydra.main(version_base=None, config_path="conf", config_name="config")
    def main(cfg):
        assert cfg.out == HydraConfig.get().runtime.output_dir
        with open(Path(hydra.utils.get_original_cwd(), "runs.log"), "a") as runs:
            print(cfg.x, file=runs)
        if cfg.x == 13 and not os.path.exists(".mended"):
            raise ValueError("unlucky")
        y = hydra.utils.instantiate(cfg.model).apply(cfg.doubled) + cfg.offset + int(cfg.shift)
        logging.getLogger(__name__).info("x is %s", cfg.x)
        Path(cfg.out, "y.txt").write_text(str(y))
        return {"y": y}

    if __name__ == "__main__":
        main()
"""
CONFIG = """
    defaults: [{model: small}, _self_]
    x: 0
    offset: 0
    doubled: ${twice:${x}}
    shift: ${oc.env:SHIFT,0}
    out: ${hydra:runtime.output_dir}
    stamp: ${now:%H%M%S%f}
"""
MODELS = """
    class Scale:
        def __init__(self, by):
            self.by = by

        def apply(self, x):
            return self.by * x
"""


class App:
    """A Hydra app in a folder of its own, below the project."""

    def __init__(self, pool, name):
        self.pool, self.name, self.folder, self.count = pool, name, pool.folder / name, 0
        for file, text in {f"{name}.py": APP, "conf/config.yaml": CONFIG, "models.py": MODELS}.items():
            pool.write(f"{name}/{file}", text)
        for size, by in (("small", 1), ("large", 10)):
            pool.write(f"{name}/conf/model/{size}.yaml", f"_target_: models.Scale\nby: {by}\n")

    def multirun(self, *overrides, output=None, **how):
        """Returns the values of x that ran."""
        self.count += 1
        self.output = self.folder / (output or f"out/{self.count}")
        (runs := self.folder / "runs.log").write_text("")
        argv = f"{self.name}.py", "-m", "hydra/launcher=sweepery", f"hydra.sweep.dir={self.output}", *overrides
        self.last = self.pool.run(sys.executable, *argv, cwd=self.folder, **how)
        return sorted(map(int, runs.read_text().split()))

    def edit(self, file, old, new):
        path = self.folder / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def table(self, *columns):
        return self.pool.app.batch(self.name).to_arrow(list(columns)).to_pydict()

    def outputs(self):
        return [int(path.read_text()) for path in sorted(self.output.glob("*/y.txt"))]


@pytest.fixture
def app(pool, request):
    return App(pool, f"train{abs(hash(request.node.name)) % 10**8}")


def test_a_multirun_is_a_table_and_has_hydras_output_folders(app):
    assert app.multirun("x=1,2", "model=small,large", "hydra.launcher.time_limit=5m") == [1, 1, 2, 2]
    assert app.table("x", "model", "y") == {"x": [1, 1, 2, 2], "model": ["small", "large"] * 2, "y": [2, 20, 4, 40]}
    assert app.outputs() == [2, 20, 4, 40]
    assert (app.output / "3/.hydra/overrides.yaml").read_text() == "- x=2\n- model=large\n"
    assert (app.output / f"3/{app.name}.log").read_text().count("x is") == 1
    assert app.pool.ledger.find(app.pool.app.batch(app.name).owner, app.name).time_limit == 300
    assert "warning" not in app.last.stderr


def test_a_repeated_multirun_runs_only_what_is_new_or_failed(app):
    assert app.multirun("x=1,13", status=1) == [1, 13]
    assert "ValueError: unlucky" in app.last.stderr
    (app.folder / ".mended").touch()
    assert app.multirun("x=3,13,1") == [3, 13]
    assert app.outputs() == [6, 26, 2]


def test_later_multiruns_may_override_other_keys(app):
    app.multirun("x=1")
    assert app.multirun("offset=5") == [0]
    assert app.multirun("x=1,1") == []
    assert app.table("x", "offset", "y") == {"x": [1, None], "offset": [None, 5], "y": [2, 5]}


def test_an_edit_reruns_the_jobs_that_it_concerns(app):
    jobs = "x=1", "model=small,large"
    app.multirun(*jobs)
    app.edit("conf/model/large.yaml", "10", "100")
    assert "large.yaml" in app.pool.run("sweepery", "results", app.name).stderr
    assert (app.multirun(*jobs), app.table("y")) == ([1], {"y": [2, 200]})
    app.edit("models.py", "self.by * x", "-self.by * x")
    assert (app.multirun(*jobs), app.table("y")) == ([1, 1], {"y": [-2, -200]})
    app.edit(f"{app.name}.py", '{"y": y}', '{"y": y + 1}')
    assert (app.multirun(*jobs), app.table("y")) == ([1, 1], {"y": [-1, -199]})


def test_a_config_counts_as_it_resolves_where_it_is_launched(app):
    app.multirun("x=1")
    app.multirun("x=1", "hydra.launcher.if_changed=error", env={"SHIFT": "7"}, status=1)
    assert "config of 1 finished" in app.last.stderr
    app.edit(f"{app.name}.py", "2 * x", "3 * x")
    assert (app.multirun("x=1", env={"SHIFT": "7"}), app.table("y")) == ([1], {"y": [10]})


def test_a_job_whose_output_folder_is_gone_or_reused_runs_again(app):
    app.multirun("x=1,2,3", output="fixed")
    shutil.rmtree(app.output / "2")
    assert app.multirun("x=4,2,3,1", output="fixed") == [1, 3, 4]
    assert app.outputs() == [8, 4, 6, 2]


def test_the_methods_of_a_structured_config_are_code(app):
    source = """
        from dataclasses import dataclass
        import hydra
        from hydra.core.config_store import ConfigStore
        from omegaconf import OmegaConf

        @dataclass
        class Config:
            x: int = 0

            def y(self):
                return self.x + 1

        ConfigStore.instance().store("config", Config)

        @hydra.main(version_base=None, config_name="config")
        def main(cfg):
            return {"y": OmegaConf.to_object(cfg).y()}

        main()
    """
    app.pool.write(f"{app.name}/{app.name}.py", source)
    app.multirun("x=1,2,3")
    assert "warning" not in app.last.stderr
    app.edit(f"{app.name}.py", "+ 1", "+ 10")
    app.multirun("x=1,2,3")
    assert app.table("y") == {"y": [11, 12, 13]}


def test_a_target_in_the_script_itself_is_found_and_is_code(app):
    app.edit(f"{app.name}.py", "@hydra.main", f"{textwrap.dedent(MODELS)}\n@hydra.main")
    app.edit("conf/model/small.yaml", "models.", "__main__.")
    assert app.multirun("x=1,2,3") == [1, 2, 3]
    assert "warning" not in app.last.stderr
    app.edit(f"{app.name}.py", "self.by * x", "-x")
    assert (app.multirun("x=1,2,3"), app.table("y")) == ([1, 2, 3], {"y": [-2, -4, -6]})


def test_an_option_that_jobs_cannot_have_is_refused(app):
    assert app.multirun("x=1", "+hydra.launcher.repeat=2", status=1) == []
    assert "no option 'repeat'" in app.last.stderr


def test_the_launchers_options_are_a_tasks():
    from hydra_plugins.sweepery_launcher import _OPTIONS

    assert set(_OPTIONS) - set(NAMES) == {"workers"}


def test_other_launchers_import_nothing_of_sweepery(app):
    app.edit(
        f"{app.name}.py", "    main()", "    main(); import sys; print([m for m in sys.modules if 'sweepery' in m])"
    )
    shown = app.pool.run(sys.executable, f"{app.name}.py", "-m", "x=1", cwd=app.folder).stdout
    assert shown.splitlines()[-1] == "['hydra_plugins.sweepery_launcher']"
