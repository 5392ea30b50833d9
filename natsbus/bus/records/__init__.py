"""What a host holds: stored mail, marks, inboxes, tasks, memberships and peers. It applies no rules."""
