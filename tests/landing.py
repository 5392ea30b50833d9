"""A repository whose tasks are tested, reviewed and landed, with scripts for its agents and its reviewer."""

import shlex

from natsbus.home import projects
from tests.repositories import commit, git, repository
from tests.rig import PATIENCE, until

# It fails if a file says "broken", or if two files are there that do not go together. It leaves a file behind, and
# waits for as long as one of the files is held.
CHECK = """
git rev-parse HEAD >> {outside}/tested
touch left-by-the-test
for file in *.txt; do while test -e {outside}/hold-$file; do sleep 0.02; done; done
if grep -rl broken --include='*.txt' .; then exit 1; fi
if test -e fire.txt -a -e water.txt; then echo "fire and water"; exit 2; fi
"""
REVIEWER = """
prompt=$(cat)
echo "$prompt" > {outside}/review-prompt
echo vandalism > shared.txt
case "$prompt" in
    *+sloppy*) echo "Be neat."; echo CHANGES;;
    *+puzzling*) echo "APPROVE, or maybe not";;
    *) echo "Fine."; echo APPROVE;;
esac
"""


class Shop:
    def __init__(self, yard):
        self.yard = yard
        self.outside = yard.rig.cwd
        outside = shlex.quote(str(self.outside))
        self.root = repository(self.outside / "shop")
        commit(self.root, "check.sh", CHECK.format(outside=outside))
        commit(self.root, "shared.txt", "old\n")
        self.base = git(self.root, "rev-parse", "HEAD")
        projects.register(yard.rig.home, "shop", self.root)
        yard.set("allow", "shop", to={"from": ["alita"], "test": ["sh"]})
        yard.set("models", "critic", to=["sh", "-c", REVIEWER.format(outside=outside)])

    async def send(self, *edits, text="do it", type="request", **code):
        """A job whose agent makes one of the edits in each attempt, and the last from then on."""
        cases = "".join(f"{number}) {edit};; " for number, edit in enumerate(edits[:-1], 1))
        prompt = f"{shlex.quote(str(self.outside))}/prompt-$NATSBUS_JOB-$NATSBUS_ATTEMPT"
        script = f"cat > {prompt}; case $NATSBUS_ATTEMPT in {cases}*) {edits[-1]};; esac"
        model = f"agent-{abs(hash(script))}"
        self.yard.set("models", model, to=["sh", "-c", script])
        code.setdefault("test", "sh check.sh")
        return await self.yard.sender.send("shop", text, type=type, job={"model": model}, **code)

    def prompt(self, sent, attempt):
        return (self.outside / f"prompt-{sent.id}-{attempt}").read_text()

    def tested(self):
        path = self.outside / "tested"
        return path.read_text().split() if path.exists() else []

    def files(self, branch):
        return set(git(self.root, "ls-tree", "--name-only", branch).split()) - {"README.md", "check.sh", "shared.txt"}

    def only_tested_commits_were_on(self, branch):
        return set(git(self.root, "reflog", "--format=%H", branch).split()) <= set(self.tested())

    def is_untouched(self):
        return (git(self.root, "status", "--porcelain"), git(self.root, "rev-parse", "HEAD")) == ("", self.base)


async def result_of(delegator, sent):
    waited = await delegator.wait([sent.task_id], timeout=PATIENCE * 3)
    assert waited.outcome in ("done", "failed"), waited
    return await delegator.read(waited.messages[-1].id)


async def reaches(delegator, sent, progress):
    async def shows():
        (wait,) = [wait for wait in (await delegator.waits()).waits if wait.task_id == sent.task_id]
        return (wait.status, wait.progress) == ("in_progress", progress)

    await until(shows)
