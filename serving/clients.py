"""Prints the value that each of four clients gets in its default mode. It runs in an environment that has them."""

import json
import sys
from typing import Literal

import instructor
import openai
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

# No value follows the request, so a model that is left free breaks the schema.
PROMPT = "Book a table for 20 guests in Berlin."


class Booking(BaseModel):
    """Book a table."""

    city: Literal["Lisbon", "Oslo"]
    guests: int = Field(ge=1, le=8)


def main(base_url):
    access = {"base_url": base_url, "api_key": "none"}
    client, chat = openai.OpenAI(**access), {"model": "model", "messages": [{"role": "user", "content": PROMPT}]}
    # With no retries, the first answer must be valid.
    agent = Agent(OpenAIChatModel("model", provider=OpenAIProvider(**access)), output_type=Booking, retries=0)
    values = {
        "openai": client.chat.completions.parse(response_format=Booking, **chat).choices[0].message.parsed,
        "Instructor": instructor.from_openai(client).create(response_model=Booking, max_retries=0, **chat),
        "LangChain": ChatOpenAI(model="model", **access).with_structured_output(Booking).invoke(PROMPT),
        "Pydantic AI": agent.run_sync(PROMPT).output,
    }
    print(json.dumps({name: value.model_dump() for name, value in values.items()}))


if __name__ == "__main__":
    main(sys.argv[1])
