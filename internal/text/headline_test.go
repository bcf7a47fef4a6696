package text

import "testing"

func TestAHeadlineHasNothingThatAProviderWrote(t *testing.T) {
	for text, want := range map[string]string{
		"terraform apply failed: creating RDS DB Instance (orders): api error: hunter2 is too short (main.tf:12)\n\nmore": "terraform apply failed (main.tf:12)",
		`opentofu apply failed: A resource with the ID "hunter2" already exists`:                                          "opentofu apply failed",
		"terraform apply failed: dialing (hunter2.internal:5432)":                                                         "terraform apply failed",
		"reading the state: terraform state pull failed: hunter2 failed: twice":                                           "reading the state: terraform state pull failed",
		"the script \"lint\" failed with exit status 1\n\nhunter2":                                                        "the script \"lint\" failed with exit status 1",
		"nobody can approve this plan: its rule needs 2":                                                                  "nobody can approve this plan: its rule needs 2",
	} {
		if got := Headline(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
