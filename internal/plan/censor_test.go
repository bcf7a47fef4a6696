package plan

import "testing"

const quotedPlan = `{"format_version": "1.2",
"variables": {"token": {"value": "tok-123456"}, "region": {"value": "eu-west-1"}},
"configuration": {"root_module": {"resources": [{"expressions": {"name": {"constant_value": "web-from-upstream"}}}], "variables": {"token": {"sensitive": true}}}},
"resource_changes": [{"address": "module.db.aws_db_instance.main[\"blue\"]", "change": {"actions": ["update"],
  "before": {"password": "old\"pass<é>\tword"}, "before_sensitive": {"password": true},
  "after": {"password": "hunter2", "pin": "42a", "port": 5432, "acl": "public-read", "key": "from-upstream", "tags": {"Customer": "Acme Corp"},
    "arn": "arn:aws:rds:eu-west-1:123456789012:db:orders", "cidr": "10.1.0.0/16"},
  "after_sensitive": {"password": true, "pin": true}}}]}`

func TestCensor(t *testing.T) {
	c, err := NewCensor([]byte(quotedPlan), []string{"from-upstream"})
	if err != nil {
		t.Fatal(err)
	}
	c.Allow(`msg := sprintf("%s is public: its %s has\nthe tags %v, not 0.0.0.0/0", [x])`)
	for text, want := range map[string]string{
		"is hunter2hunter2, xtok-123456x, from-upstream": "is (sensitive value), x(sensitive value)x, (sensitive value)",
		`{"password": "old\"pass<é>\tword"}`:             `{"password": "(sensitive value)"}`,
		"aHVudGVyMg== 42a, not 142ab":                    "(sensitive value) (sensitive value), not 142ab",
		"web-from-upstream, db-from-upstream":            "web-from-upstream, db-(sensitive value)",
		"port 5432":                                      "port 5432",
	} {
		if got := c.Mask(text); got != want {
			t.Errorf("Mask(%q) = %q, want %q", text, got, want)
		}
	}
	for text, want := range map[string]string{
		`module.db.aws_db_instance.main["blue"] is public: its acl has (sensitive value)`: "",
		"update has 120 tags, not 0.0.0.0/0":                                              "",
		"tags.acl has the region":                                                         "",
		"acl is public-read, port is 5432.":                                               "acl is (value), port is (value).",
		`tags {"Customer": "Acme Corp"}`:                                                  `tags {"(value)": "(value)"}`,
		"is ORDERS, 123456789012, 10.1.0.0, eu-west-1, 顧客":                                "is (value), (value), (value), (value), (value)",
	} {
		if want == "" {
			want = text
		}
		if got := c.Withhold(text); got != want {
			t.Errorf("Withhold(%q) = %q, want %q", text, got, want)
		}
	}
}
