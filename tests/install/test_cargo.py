"""`cargo install --git`, which reads none of the checkout's configuration."""

import os
import re

from pages import ROOT, TARGET

# The workspace's own crates are compiled again, since they come from another place. Unoptimised, that is quickest.
QUICK = ["--debug"] + [
    f"--config=profile.dev.package.onrush-{name}.opt-level=0"
    for name in ("artifact", "generate", "ir", "passes", "run", "runtime")
]


def test_the_programs_install_and_run_the_readme(user, repository):
    user.env |= {"URL": repository, "CARGO_INSTALL_ROOT": str(user.folder), "CARGO_TARGET_DIR": f"{user.folder}/target"}
    # Only the intermediate files are shared with the checkout, since Cargo moves the programs out of a target folder.
    user.env["CARGO_BUILD_BUILD_DIR"] = str(TARGET)
    flags = " ".join(QUICK) if os.environ.get("PROFILE") == "dev" else ""
    user.shell(f'cargo() {{ command cargo "$@" {flags}; }}\n' + user.example("cargo install"))
    assert sorted(path.name for path in user.folder.glob("bin/*")) == ["onrush", "onrush-generate", "onrush-run"]

    user.env["PATH"] = f"{user.folder}/bin:{user.env['PATH']}"
    assert "median" in user.shell(user.example("curl"))
    user.copy_digits()
    assert "at 7" in user.shell(user.example("onrush-run digits.rush").partition("\n\n")[0])


def test_the_readme_names_the_packages_that_a_build_needs():
    (packages,) = re.findall(r"LLVM_PACKAGES=\((.*)\)", (ROOT / "scripts/setup").read_text())
    assert packages in " ".join((ROOT / "README.md").read_text().split())
