"""vLLM asks for the platform's name while it is still importing the platform's base class."""


def platform():
    return "stand_in_platform.StandInPlatform"
