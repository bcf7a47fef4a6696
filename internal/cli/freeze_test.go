package cli_test

import "testing"

func TestAFrozenStackIsNotOfferedForApproval(t *testing.T) {
	u := newUser(t, map[string]string{"a/main.tf": resource("a"), "b/main.tf": resource("b")})
	u.run(0, "freeze", "b", "--reason", "failover\x1b[2J")
	u.terminal("run").sees("Apply a (1 to add)?").types("yes\n").sees("is frozen by ops@example.com: failover").exits(3).lacks("Apply b").lacks("stepform approve")
	u.stands("awaiting_approval: a=applied b=awaiting_approval")
	u.run(3, "approve", "last")
	u.run(0, "unfreeze", "b").has("stepform resume")
	u.run(0, "resume")
	u.stands("succeeded: a=applied b=applied")
}
