"""A whole kind in one file, as a user would add one."""

from eventstore import Index, stream_name, stream_parts
from eventstore_projections.kinds import Kind, Limit, Selection, Selector


class Colours(Index):
    name = "toy colours"
    prefixes = ("$toy/",)

    def rows(self, event):
        yield (event.data,), stream_parts(event.stream)


class Toys(Kind):
    name, plural = "toy", "toys"
    roots = ("$toy",)
    grouped_by = "toybox"
    limits = (
        Limit("keep_coats", "Keep each toy's last N coats of paint.", suggested=1),
        Limit("toys_older_than", "Drop toys of this age.", is_age=True),
    )
    selectors = (Selector("toybox", "A box, with all its toys."),)

    def projections(self, store):
        return [Colours()]

    def name_of(self, stream):
        return "{1} in {0}".format(*stream_parts(stream))

    def content(self, store, event):
        """What a toy says is stored backwards."""
        if event.type == "Spoke":
            return {"role": "toy", "content": event.data[::-1]}, event.meta
        return event.data, event.meta

    def prune(self, pruner, limits):
        store = pruner.store
        for stream in store.streams("$toy/"):
            if keep := limits.get("keep_coats"):
                pruner.prune("coats", list(store.offsets(stream))[:-keep])
            if (age := limits.get("toys_older_than")) is not None:
                until = store.now() - age
                pruner.prune("toys", store.offsets(stream, until=until))

    def select(self, store, given):
        return Selection(store.streams(stream_name("toy", given["toybox"], "")))


def paint(store, box, toy, colour):
    store.append(stream_name("toy", box, toy), "Painted", colour)


def speak(store, box, toy, words):
    store.append(stream_name("toy", box, toy), "Spoke", words[::-1])
