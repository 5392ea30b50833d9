"""Chat results as plain lines. Every text is put on one line, so none can pass for another line or sender."""

from natsbus.core.address import Address
from natsbus.core.channel import NO_SWARM
from natsbus.core.message import Envelope
from natsbus.core.text import one_line
from natsbus.core.views import ChannelView, MemberView, Post

LONGEST = 20_000
"""The characters of a message that its line shows."""


class Lines:
    """Writes lines for one reader. Each name is the shortest that leads to the same place when that reader types it."""

    def __init__(self, reader: Address) -> None:
        self._reader = reader

    def name(self, address: Address | str) -> str:
        address = Address.exact(str(address))
        if address.channel:
            return self._channel_name(address)
        in_my_swarm = address.slug == self._reader.slug
        # A handle on another host can have the reader's own name.
        namesake = address.agent == self._reader.agent and address != self._reader
        if in_my_swarm and not namesake:
            return f"@{address.agent}"
        return f"@{address}"

    def _channel_name(self, channel: Address) -> str:
        swarm = NO_SWARM if channel.shared else channel.slug
        if swarm == self._reader.slug:
            return channel.agent
        return f"{channel.agent}/{swarm}"

    def place(self, box: Address, number: int) -> str:
        """Where a message is, such as `#auth#12`, or `dm#12` for direct mail."""
        where = self.name(box) if box.channel else "dm"
        return f"{where}#{number}"

    def _line(self, box: Address, number: int, answers: int | None, sender: str, tags: list[str], text: str) -> str:
        line = self.place(box, number)
        if answers:
            line += f"↩#{answers}"
        line += f" {self.name(sender)}"
        if tags:
            line += f" [{'; '.join(tags)}]"
        return f"{line}: {one_line(text)}"

    def message(self, message: Envelope, answers: int | None) -> str:
        """`answers` is the number of the message that this one replies to."""
        tags = ["a person"] if message.from_person else []
        if message.delegation:
            tags.append(f"delegation: your send with reply_to={message.seq} is the result")
        elif message.type == "question" and not message.to.channel:
            tags.append("question")
        if message.priority == "urgent":
            tags.append("urgent")
        if message.length > LONGEST or message.attached:
            tags.append(f"more with `natsbus read {message.id}`")
        return self._line(message.to, message.seq, answers, str(message.sender), tags, message.summary[:LONGEST])

    def post(self, channel: str, post: Post) -> str:
        tags = ["a person"] if post.from_person else []
        return self._line(Address.exact(channel), post.number, post.answers, post.reply_to, tags, post.summary)

    def member(self, member: MemberView) -> str:
        about = ", ".join(filter(None, (member.role, member.model)))
        return one_line(f"{self.name(member.address)} [{member.state}] {about}".rstrip())

    def channel(self, view: ChannelView) -> str:
        line = self.name(view.name)
        if view.unread is not None:
            line += f" ({view.unread} unread)"
        if view.topic:
            line += f" topic: {view.topic}"
        return one_line(line)

    def joined(self, view: ChannelView) -> list[str]:
        """The channel, its members, its pin, and its last posts other than the pin."""
        lines = [f"joined {self.channel(view)}"]
        lines += [self.member(member) for member in view.team]
        if view.pin:
            lines.append(f"pin {self.post(view.name, view.pin)}")
        lines += [self.post(view.name, post) for post in view.last if post != view.pin]
        return lines
