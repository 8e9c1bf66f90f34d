"""A scored 10-call episode of ours: seven reads and three dependent writes, as in ARE's."""

from itertools import count

from worker import serve

SCENARIO = {"tasks": ["customer-followup"], "tools": 30}


def load():
    import complexmcp  # noqa: F401


def jobs():
    import complexmcp as cm

    def episode(seed):
        task = cm.make_task(SCENARIO, seed=seed)
        script = [task.golden_path[0]] * 6 + task.golden_path

        class Agent(cm.AgentUnderTest):
            async def solve_task(self, task_description):
                for step in script:
                    await self.tools.call(step.tool, step.arguments)
                return cm.TaskSolution(task.expected_answer)

        metrics = cm.run(SCENARIO, agent=Agent, seed=seed).metrics
        assert metrics.success and metrics.calls == 10

    seeds = count(1)
    return {"repeated seed": lambda: episode(0), "new seed": lambda: episode(next(seeds))}


if __name__ == "__main__":
    serve(load, jobs)
