"""Run any agent, `async def` too, from code that is not async."""

from goalstate.agents.loading import is_async
from goalstate.agents.turn import Agent
from goalstate.store.thread import AgentThread


def run_any(thread: AgentThread, agent: Agent, actor: str | None = None) -> None:
    """An async agent gets the awaitable turn, on the one loop that all such runs share."""
    if not is_async(agent):
        thread.run(agent, actor=actor)
        return
    from goalstate.agents.event_loop import wait_on_shared_loop
    from goalstate.store.async_handles import AsyncThread
    from goalstate.store.lanes import Dispatcher
    from goalstate.store.mirroring import LoopCursor

    dispatcher = Dispatcher()
    mirror = AsyncThread(LoopCursor(thread._cursor, dispatcher), AgentThread)
    exits = []

    async def run() -> None:
        try:
            await mirror.run(agent, actor=actor)
        except SystemExit as error:  # left to rise, it would stop the loop under every other run
            exits.append(error)
        finally:
            await dispatcher.call(dispatcher.workers.close)

    wait_on_shared_loop(run())
    if exits:
        raise exits[0]
