package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/text"
)

// ActionRecord is the Action of a change that touches only the state. Its Reason says what changes.
const ActionRecord = "record"

// WholeState is the Address of a change to the state's encryption.
const WholeState = "(the whole state)"

// RecordEncryption adds that the apply writes the state with another of OpenTofu's methods.
// kept names the stack if Stepform keeps that state, and with it every earlier version.
func (s *Summary) RecordEncryption(method, kept string) {
	reason := "it will be encrypted with " + method
	if strings.HasPrefix(method, "method.unencrypted.") {
		reason = "it will no longer be encrypted"
	} else if kept != "" {
		reason += fmt.Sprintf("; earlier versions stay as they are until `stepform state purge %s`", text.ShellQuote(kept))
	}
	s.record(WholeState, reason)
}

// RecordState adds what the configuration changes between two states, for a
// plan that changes nothing else. New values are no such change: they come
// from a refresh, and would never let a stack rest.
func (s *Summary) RecordState(before, after State) {
	// What a check block reads is read again at apply, and may fail there.
	checks := map[string]bool{}
	for _, r := range s.Resources {
		if r.Action == "read" {
			checks[anyKey.ReplaceAllString(strings.ReplaceAll(r.Address, "["+Sensitive+"]", ""), "")] = true
		}
	}
	for _, block := range keysOfBoth(before.blocks, after.blocks) {
		if reasons := blockChanges(before.blocks[block], after.blocks[block]); len(reasons) > 0 && !checks[block] {
			s.record(block, strings.Join(reasons, "; "))
		}
	}
}

func (s *Summary) record(address, reason string) {
	s.Resources = append(s.Resources, Resource{Address: address, Action: ActionRecord, Reason: reason})
	s.Counts.State++
	s.Changes = true
}

func blockChanges(before, after map[string]instance) (reasons []string) {
	for _, key := range keysOfBoth(before, after) {
		was, existed := before[key]
		is, exists := after[key]
		switch {
		case existed && exists:
			reasons = lo.Union(reasons, instanceChanges(was, is))
		case is.data && len(before) == 0:
			return []string{"the data source is new"}
		case was.data && len(after) == 0:
			return []string{"the data source is gone"}
		}
	}
	return reasons
}

func instanceChanges(was, is instance) (reasons []string) {
	if providerChanged(was, is) {
		if from, to := shortProvider(was.provider, false), shortProvider(is.provider, false); from != to {
			reasons = append(reasons, "from "+from+" to "+to)
		} else {
			reasons = append(reasons, "another instance of its provider configuration")
		}
	}
	if is.data {
		// The engine plans an update when a resource's marks change, and none for a data source.
		if !is.partial && !slices.Equal(was.sensitive, is.sensitive) && sameJSON(was.values, is.values) {
			reasons = append(reasons, "other attributes are sensitive")
		}
		return reasons
	}
	if added := without(is.dependencies, was.dependencies); added != "" {
		reasons = append(reasons, "now depends on "+added)
	}
	if dropped := without(was.dependencies, is.dependencies); dropped != "" {
		reasons = append(reasons, "no longer depends on "+dropped)
	}
	if !is.partial && was.createBeforeDestroy != is.createBeforeDestroy {
		reasons = append(reasons, fmt.Sprintf("create_before_destroy is now %t", is.createBeforeDestroy))
	}
	if was.schema != is.schema {
		reasons = append(reasons, fmt.Sprintf("its provider upgrades it from schema %d to %d", was.schema, is.schema))
	}
	return reasons
}

func providerChanged(was, is instance) bool {
	if is.partial {
		return is.provider != "" && strings.TrimSuffix(shortProvider(was.provider, false), "[...]") != shortProvider(is.provider, false)
	}
	return shortProvider(was.provider, true) != shortProvider(is.provider, true)
}

// without lists the first few of the addresses that others lacks.
func without(addresses, others []string) string {
	const few = 5
	left := lo.Uniq(lo.Without(addresses, others...))
	slices.Sort(left)
	return text.List(left, few)
}
