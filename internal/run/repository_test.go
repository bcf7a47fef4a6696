package run

import "testing"

func TestOnlyADeployThatSawACanceledPushForgetsIt(t *testing.T) {
	r := Repository{Canceled: "2"}
	r.Record(Run{ID: "1"}, Selection{Commit: "before", Complete: true}, "")
	equal(t, "after an earlier deploy", r.Canceled, "2")
	r.Record(Run{ID: "3"}, Selection{Commit: "pushed", Complete: true}, "")
	equal(t, "after a later one", r.Canceled, "")
}
