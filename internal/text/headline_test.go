package text

import "testing"

func TestAnErrorIsCutBeforeItCitesAValue(t *testing.T) {
	for text, want := range map[string]string{
		"terraform apply failed: creating RDS DB Instance (orders): api error: hunter2 is too short (main.tf:12)\n\nmore": "terraform apply failed: creating RDS DB Instance … (main.tf:12)",
		`opentofu apply failed: A resource with the ID "hunter2" already exists`:                                          "opentofu apply failed: A resource with the ID …",
		"terraform apply failed: dialing (hunter2.internal:5432)":                                                         "terraform apply failed: dialing …",
		"terraform plan failed: Unsupported argument (envs/prod/main.tf:3)":                                               "terraform plan failed: Unsupported argument (envs/prod/main.tf:3)",
		"nobody can approve this plan: its rule needs 2":                                                                  "nobody can approve this plan: its rule needs 2",
	} {
		if got := Headline(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
