"""Chat results as plain lines. Every text is put on one line, so none can pass for another line or sender."""

from natsbus.model.address import Address
from natsbus.model.channel import NO_SWARM
from natsbus.model.message import Envelope
from natsbus.model.text import one_line
from natsbus.model.views import ChannelView, MemberView, Post

LONGEST = 20_000


class Lines:
    """Names are as short as they can be for this reader, and lead to the same place when it types them."""

    def __init__(self, reader: Address) -> None:
        self._reader = reader

    def name(self, address: Address | str) -> str:
        address, swarm = Address.exact(str(address)), self._reader.slug
        if address.channel:
            own = address.slug == swarm or (address.shared and swarm == NO_SWARM)
            return address.agent if own else f"{address.agent}/{NO_SWARM if address.shared else address.slug}"
        twin = address.agent == self._reader.agent and address != self._reader
        return f"@{address.agent}" if address.slug == swarm and not twin else f"@{address}"

    def place(self, box: Address, number: int) -> str:
        return f"{self.name(box) if box.channel else 'dm'}#{number}"

    def _line(self, box: Address, number: int, answers: int | None, sender: str, tags: list[str], text: str) -> str:
        thread, tagged = f"↩#{answers}" if answers else "", f" [{'; '.join(tags)}]" if tags else ""
        return f"{self.place(box, number)}{thread} {self.name(sender)}{tagged}: {one_line(text)}"

    def message(self, message: Envelope, answers: int | None) -> str:
        tags = ["a person"] if message.from_person else []
        if message.delegation:
            tags.append(f"delegation: your send with reply_to={message.seq} is the result")
        elif message.type == "question" and not message.to.channel:
            tags.append("question")
        if message.priority == "urgent":
            tags.append("urgent")
        if len(message.summary) > LONGEST or message.files or message.details or message.context_refs:
            tags.append(f"more with `natsbus read {message.id}`")
        return self._line(message.to, message.seq, answers, str(message.sender), tags, message.summary[:LONGEST])

    def post(self, channel: str, post: Post) -> str:
        tags = ["a person"] if post.from_person else []
        return self._line(Address.exact(channel), post.number, post.answers, post.reply_to, tags, post.summary)

    def member(self, member: MemberView) -> str:
        about = ", ".join(filter(None, (member.role, member.model)))
        return one_line(f"{self.name(member.address)} [{member.state}] {about}".rstrip())

    def channel(self, view: ChannelView) -> str:
        unread = "" if view.unread is None else f" ({view.unread} unread)"
        return one_line(f"{self.name(view.name)}{unread}" + (f" topic: {view.topic}" if view.topic else ""))

    def joined(self, view: ChannelView) -> list[str]:
        pin = [f"pin {self.post(view.name, view.pin)}"] if view.pin else []
        last = [self.post(view.name, post) for post in view.last if post != view.pin]
        return [f"joined {self.channel(view)}", *map(self.member, view.team), *pin, *last]
