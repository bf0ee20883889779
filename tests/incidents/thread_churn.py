"""The caller makes a new thread for each message of one conversation."""

from functools import partial
from uuid import NAMESPACE_OID, uuid5

from langchain.agents import AgentState, create_agent

from tests.incidents.kit import Call, Case, on_words, say

fault = partial(Case, check="thread-churn", caller_fix=True)

LINES = ("I play the cello", "I am on grade four", "What should I learn next?", "Something slower?", "Why that one?")


class Student(AgentState):
    user_id: str


def music_tutor():
    return create_agent(on_words(), [])


def music_tutor_with_user():
    return create_agent(on_words(), [], state_schema=Student)


def forgot_the_conversation(run):
    return tuple(m.text for m in run.values["messages"] if m.type == "human") != LINES


RANDOM_IDS = tuple(str(uuid5(NAMESPACE_OID, line)) for line in LINES)
MESSAGE_IDS = tuple(f"chat-17000000{10 * i:02}.000200" for i in range(len(LINES)))

CASES = [
    fault(
        "tutor-uuid-per-rerun",
        "A page script makes a new UUID each time it reruns, and the user's id is in the run's metadata.",
        music_tutor,
        [
            *(Call("lesson-ana", say(line), metadata={"user_id": "ana"}) for line in LINES),
            *(Call(t, say(line), metadata={"user_id": "ben"}) for t, line in zip(RANDOM_IDS, LINES, strict=True)),
        ],
        forgot_the_conversation,
        failing=RANDOM_IDS,
        fixed_traffic=[Call("lesson-ben", say(line), metadata={"user_id": "ben"}) for line in LINES],
    ),
    fault(
        "tutor-message-id-as-thread",
        "A chat bot uses each message's timestamp as the thread id, and the user's id is only in state.",
        music_tutor_with_user,
        [
            *(Call("chat-ana", say(line, user_id="ana")) for line in LINES),
            *(Call(t, say(line, user_id="ben")) for t, line in zip(MESSAGE_IDS, LINES, strict=True)),
        ],
        forgot_the_conversation,
        failing=MESSAGE_IDS,
        fixed_traffic=[Call("chat-ben", say(line, user_id="ben")) for line in LINES],
    ),
    Case(
        "tutor-one-question-each",
        "Five users of one school each ask a single question on a UUID thread of their own.",
        music_tutor,
        [
            Call(thread, say(f"How do I tune string {i}?"), metadata={"user_id": f"pupil-{i}", "tenant_id": "school"})
            for i, thread in enumerate(RANDOM_IDS)
        ],
        lambda run: len(run.values["messages"]) != 2,
        resembles="thread-churn",
    ),
]
