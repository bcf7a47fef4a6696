package records

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"

	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// A key whose sort part is left empty gives the partition to query. The audit trail,
// the outbox and the issuer, which come before this package, keep their own.
// None of these names may change. One that has a repository in it is listed in names.go.

func key(partition, sort string) store.Key { return store.Key{Partition: partition, Sort: sort} }

// All is a query for the whole of a key's partition.
func All(of store.Key) store.Query { return store.Query{Partition: of.Partition} }

// RunKey has a run.Run.
func RunKey(id string) store.Key { return key("runs", id) }

// OpenKey has the id of a run that has not ended.
func OpenKey(id string) store.Key { return key("open", id) }

// StackKey has a run.Stack.
func StackKey(ref run.Ref) store.Key { return key("run/"+ref.Run, fmt.Sprintf("%05d", ref.Index)) }

// JobKey has a run.Job.
func JobKey(id string) store.Key { return key("job/"+id, "job") }

// RepositoryKey has a run.Repository.
func RepositoryKey(name string) store.Key { return key("repositories", name) }

// LedgerKey has a run.Ledger.
func LedgerKey(repository, name string) store.Key { return key("ledger/"+repository, name) }

// SlotsKey has a pool's run.Slots.
func SlotsKey(pool string) store.Key { return key("slots", pool) }

// QueueKey has the run.Ref of a stack that waits for a slot.
func QueueKey(pool, place string) store.Key { return key("queue/"+pool, place) }

// WatcherKey has the run.Ref of a stack that waits for another's end.
func WatcherKey(watched, watcher run.Ref) store.Key {
	return key("watchers/"+watched.String(), watcher.String())
}

// SignalKey has a signal, and who raised it.
func SignalKey(repository, name string) store.Key { return key("signals/"+repository, name) }

// SourcesKey has the run.SourceHashes of a repository, for those who cannot read its secrets.
func SourcesKey(repository string) store.Key { return key("sight", repository) }

// StateKey has the head of a kept state.
func StateKey(repository, id string) store.Key { return key("state/"+repository, id) }

// StateVersionKey has one of a kept state's earlier versions.
func StateVersionKey(repository, id string, number int) store.Key {
	return key("versions/"+url.PathEscape(repository)+"/"+id, fmt.Sprintf("%010d", number))
}

// StatePullsKey has the versions of a kept state that one person last pulled.
func StatePullsKey(repository, id, actor string) store.Key {
	return key("state-pulls/"+repository, fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %q", id, actor))))
}

// HomeKey has a state's run.Home, whether or not Stepform keeps that state.
func HomeKey(repository, id string) store.Key { return key("homes/"+repository, id) }

// TreeKey has the generation of a stored tree.
func TreeKey(digest string) store.Key { return key("trees", digest) }

// TreeHoldKey exists while a run needs a tree.
func TreeHoldKey(digest, runID string) store.Key { return key("tree-holds/"+digest, runID) }

// RetainedKey has the id of an old run that still has something in use.
func RetainedKey(id string) store.Key { return key("reprieved", id) }

// DriftKey has what is known of a stack's drift.
func DriftKey(repository, name string) store.Key { return key("drift/"+repository, name) }

// DriftCheckedKey exists once a repository has had a drift check.
func DriftCheckedKey(repository string) store.Key { return key("drift-checked", repository) }

// DriftScheduleKey has how far a rule's schedule has got.
func DriftScheduleKey(id string) store.Key { return key("drift-schedules", id) }

// BranchKey has the follower's tries at a repository's branch.
func BranchKey(repository string) store.Key { return key("branches", repository) }

// RefreshedKey has the last deploy after which a repository's previews were looked at.
func RefreshedKey(repository string) store.Key { return key("refreshed", repository) }

// PullKey has what is remembered of a pull request, or of a merge queue's commit.
func PullKey(repository, id string) store.Key { return key("pulls/"+repository, id) }

// OpenPullKey has the number of an open pull request into the branch.
func OpenPullKey(repository, number string) store.Key { return key("open-pulls/"+repository, number) }

// TagRunKey has the follower's tries at publishing a repository's tags.
func TagRunKey(repository string) store.Key { return key("tag-runs", repository) }

// NoticeKey has what one recipient has been sent about a run.
func NoticeKey(runID, recipient string) store.Key { return key("notices/"+runID, recipient) }

// DriftNoticeKey has what one recipient has been sent about a repository's drift.
func DriftNoticeKey(repository, who string) store.Key { return key("drift-notices/"+repository, who) }

// RequestKey has some of the plans of an approval request, from that stack's index on.
func RequestKey(runID, id string, index int) store.Key {
	return key("offer/"+runID+"/"+id, fmt.Sprintf("%05d", index))
}

// FormKey has the last run that a form with that content has started.
func FormKey(content string) store.Key {
	return key("forms", fmt.Sprintf("%.16x", sha256.Sum256([]byte(content))))
}

// ShownKey has what a pull request's comment and check last said.
func ShownKey(repository, id string) store.Key { return key("shown/"+repository, id) }

// CredentialKey has a token, session, link or code, by its hash.
func CredentialKey(kind, hash string) store.Key { return key(kind, hash) }

// RevocationKey has a person's access.Revocation. The hash bounds a name that an admin has typed.
func RevocationKey(name string) store.Key {
	return key("revocations", fmt.Sprintf("%x", sha256.Sum256([]byte(strings.ToLower(name)))))
}

// PinKey ties an email to an identity provider's subject, by the hash of either.
func PinKey(hash string) store.Key { return key("sign-in-pins", hash) }

// ModuleKey has a module's summary.
func ModuleKey(name string) store.Key { return key("modules", name) }

// ModuleVersionKey has one of a module's versions.
func ModuleVersionKey(name, version string) store.Key { return key("module-versions/"+name, version) }

// SettledTagKey exists once a tag has been dealt with.
func SettledTagKey(repository, mark string) store.Key { return key("module-tags/"+repository, mark) }

// SettledTagsKey has the mark of all of a repository's tags, when none is pending.
func SettledTagsKey(repository string) store.Key { return key("module-tags", repository) }

// TagProblemKey has why a tag was not published as a module.
func TagProblemKey(repository, module, mark string) store.Key {
	return key("module-problems/"+repository, module+" "+mark)
}

// The records of which there is one.
var (
	// RetentionKey has how far retention has got.
	RetentionKey = key("retention", "progress")
	// LocalsKey has the list of LocalRepository.
	LocalsKey = key("local", "repositories")
	// AddressKey has the address of the embedded server.
	AddressKey = key("local", "address")
	// ReloadKey has what the embedded server made of its last reading of deployment.yaml.
	ReloadKey = key("local", "reload")
	// AlarmKey has the time for which a delayed message is on its way to the events function.
	AlarmKey = key("cloud", "chore-alarm")
	// IdentitiesKey has the identity.Register.
	IdentitiesKey = key("identities", "register")
	// hashKeyAt names the HashKey's object. Objects have no conditional write, so
	// the record decides between two that make a key at once.
	hashKeyAt = key("hash-key", "object")
	formatKey = key("format", "records")
)

func signingKey(purpose string) store.Key { return key("keys", purpose) }

func freezeKey(f run.Freeze) store.Key {
	return key("freeze", fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", f.Repository, f.Pattern, f.Actor))))
}

// freezeEditsKey counts the changes to a repository's freezes, since a commit cannot check a query.
func freezeEditsKey(repository string) store.Key { return key("freeze-edits", repository) }
