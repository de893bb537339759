"""Entries of a Claude Agent SDK transcript."""


def _entry(type, uuid, parent, **message):
    return {"type": type, "uuid": uuid, "parentUuid": parent, "message": {"role": type, **message}}


def asked(uuid, parent, content):
    return _entry("user", uuid, parent, content=content)


def answer(uuid, parent, id, block, output_tokens=5):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 100, "output_tokens": output_tokens}
    return _entry("assistant", uuid, parent, id=id, content=[block], usage=usage)


def result(uuid, parent, call, content, is_error=False):
    block = {"type": "tool_result", "tool_use_id": call, "content": content, "is_error": is_error}
    return asked(uuid, parent, [block])


def text(words):
    return {"type": "text", "text": words}


def use(id, town):
    return {"type": "tool_use", "id": id, "name": "weather", "input": {"town": town}}
