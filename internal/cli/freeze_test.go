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

func TestAFrozenRunSaysSoAndItsLiftIsListedFirst(t *testing.T) {
	u := newUser(t, map[string]string{"a/main.tf": resource("a"), "b/main.tf": resource("b")})
	u.run(0, "freeze", "b", "--reason", "failover")
	u.run(0, "unfreeze", "b", "--dry-run").has("releases no approved plan")
	u.run(3, "run", "--yes").has("is frozen: 1 frozen, 1 applied").lacks("awaiting approval")
	u.run(0, "runs").has("frozen").lacks("awaiting approval")
	if r := u.stands("awaiting_approval: a=applied b=queued"); !r.Frozen || !r.Stacks[1].Frozen {
		t.Errorf("the run is %+v", r)
	}
	u.run(0, "stacks", "--only", "frozen").has("unapplied, frozen", "frozen (1 to add)", "approved, and frozen by ops@example.com: failover").lacks("\na ")
	u.run(0, "stacks", "--only", "locked").has("No stack is locked.")
	u.run(1, "stacks", "--only", "frozn").has("use one of")

	u.terminal("unfreeze", "b").sees("releases 1 approved plan").sees("1 to add").sees("apply them?").types("\n").sees("nothing was lifted").exits(1)
	u.run(0, "freeze").has("failover")
	u.terminal("unfreeze", "b").sees("apply them?").types("yes\n").sees("Nothing is frozen").exits(0)
}
