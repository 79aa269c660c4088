"""What a process does for agents as it starts."""

from loopplan.agents.dialogue.sessions import dialogue_settings
from loopplan.agents.figures import Figures
from loopplan.agents.mcp_tools import McpTools
from loopplan.agents.model_access import Models
from loopplan.delivery.settings import delivery_settings
from loopplan.platform import Platform


def start_agents(platform: Platform) -> None:
    """Refuse bad settings now, begin to load LiteLLM in the background, and begin this process's samples."""
    platform.part(dialogue_settings)
    platform.part(delivery_settings)
    platform.part(McpTools)
    platform.part(Models)
    platform.part(Figures)
