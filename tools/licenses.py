"""Prints rdmabench's licences, then those of the crates that are linked into it for one target."""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

LICENSE_FILE = re.compile(r"LICEN[CS]E|COPYING|COPYRIGHT|NOTICE", re.IGNORECASE)
# Debian has this text on every host, and asks that packages refer to it.
APACHE = "Apache License 2.0, as in /usr/share/common-licenses/Apache-2.0 or LICENSE-APACHE."
# Some crates have it after another licence, in one file.
APACHE_TEXT = re.compile(
    r" *Apache License\s+Version 2\.0, January 2004.*?(END OF TERMS AND CONDITIONS|\Z)"
    r"(\s+APPENDIX: How to apply.*?limitations under the License\.)?",
    re.DOTALL,
)


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def texts_in(folder: Path) -> list[str]:
    files = [path for path in sorted(folder.iterdir()) if LICENSE_FILE.match(path.name)]
    texts = [path.read_text(errors="replace").strip() for path in files if path.is_file()]
    return [APACHE_TEXT.sub(APACHE, text) for text in texts]


def main(target: str) -> None:
    linking = ["--package", "rdmabench", "--target", target, "--edges", "normal,no-proc-macro"]
    tree = cargo("tree", *linking, "--prefix", "none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", target))
    users: defaultdict[str, list[str]] = defaultdict(list)
    for crate in sorted(metadata["packages"], key=lambda crate: crate["source"] is not None):
        name = f"{crate['name']} v{crate['version']}"
        if name in linked:
            is_own = crate["id"] in metadata["workspace_members"]
            folder = Path(crate["manifest_path"]).parent
            texts = texts_in(Path(metadata["workspace_root"]) if is_own else folder)
            for text in texts or ["The crate holds no text of its licence."]:
                users[text].append(f"{name} ({crate['license']})")
    for text, names in users.items():
        print(*names, "", text, "", "-" * 78, "", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
