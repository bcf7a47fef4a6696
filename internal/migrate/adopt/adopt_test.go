package adopt

import (
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
)

var handWritten = files{
	"main.tf": `# The settings.
terraform {
  required_version = "~> 0.12" # Old.
  backend "s3" { key = "everything" }
}
provider "aws" {
  version = "~> 5.0"
  region  = var.region
}
provider "aws" {
  alias  = "far"
  region = "ap-south-1"
}
variable "region" { default = "eu-west-1" }
# Nobody reads this.
variable "spare" {}
# About the locals.
locals {
  # The size.
  size  = local.base * 2 // Doubled.
  base  = 4
  other = aws_vpc.net_main.cidr_block
}
data "aws_ami" "base" { owners = [local.other] }

/* The network. */
resource "aws_vpc" "net_main" { cidr_block = "10.0.0.0/16" } # Beside it.
resource "aws_subnet" "net_private" {
  count  = 2
  vpc_id = aws_vpc.net_main.id
}
resource "aws_instance" "web_app" {
  provider = aws.far
  for_each = toset(["a.b", "c"])
  # Inside it.
  ami        = data.aws_ami.base.id
  size       = local.size
  subnet_id  = aws_subnet.net_private[each.key == "c" ? 0 : 1].id
  note       = "in ${aws_vpc.net_main.tags["Note"]}"
  lost       = module.old.id
  depends_on = [aws_vpc.net_main, data.aws_ami.base]
  dynamic "ebs_block_device" {
    for_each = []
    content { size = ebs_block_device.value }
  }
}
output "vpc" { value = aws_vpc.net_main.id }
module "old" { source = "./old" }
# The end.
`,
	"terraform.tfstate": `{"version": 4, "resources": [
		{"mode": "managed", "type": "aws_vpc", "name": "net_main", "instances": [{"attributes": {"id": "vpc-1", "cidr_block": "10.0.0.0/16", "tags": {"Note": "${x} \"y\""}}}]},
		{"mode": "managed", "type": "aws_subnet", "name": "net_private", "instances": [
			{"index_key": 1, "attributes": {"id": "subnet-2", "owner": "o"}}, {"index_key": 0, "attributes": {"id": "subnet-1"}}, {"index_key": 0, "deposed": "d", "attributes": {"id": "gone"}}]},
		{"mode": "managed", "type": "aws_instance", "name": "web_app", "instances": [{"index_key": "a.b", "attributes": {"id": "i-1"}}, {"index_key": "c", "attributes": {"id": "i-2"}}]},
		{"module": "module.old", "mode": "managed", "type": "aws_eip", "name": "ip", "instances": [{"attributes": {"id": "eip-1"}}]}]}`,
}

func TestEachStackGetsWhatItNeedsAndNoCommentIsLost(t *testing.T) {
	o := split(t, handWritten)
	o.has("net/", "/* The network. */", "} # Beside it.", "vpc_id = aws_vpc.net_main.id", `variable "region"`, `output "vpc"`,
		`to = aws_subnet.net_private[1] id = "subnet-2"`, `aws = { version = "~> 5.0" }`, `provider "aws" { region = var.region }`, `">= 1.5"`, "# The settings. # Old.")
	o.lacks("net/", "locals", "far", "backend", "spare", "gone")
	o.has("web/", "# About the locals.", "# The size. size = local.base * 2 // Doubled.", "base = 4", "# Inside it.", `alias = "far"`,
		"other = local.aws_vpc_net_main_cidr_block", `aws_vpc_net_main_cidr_block = "10.0.0.0/16" # net`, `= "$${x} \"y\""`,
		`aws_subnet_net_private_id = [{ id = "subnet-1" }, { id = "subnet-2" }]`, `local.aws_subnet_net_private_id[each.key == "c" ? 0 : 1].id`,
		"depends_on = [data.aws_ami.base]", "lost = var.module_old_id", "size = ebs_block_device.value", `to = aws_instance.web_app["a.b"] id = "i-1"`)
	o.has("report/set-aside", "# Nobody reads this.", `module "old"`, "# The end.")
	o.has("report/report", "module.old.aws_eip.ip is in the state", "the backend block is not carried", "import blocks need 1.5")
	got := map[string]Resolution{}
	for _, c := range o.Report.Crossings {
		got[c.From+" "+c.To] = c.Resolution
	}
	if diff := cmp.Diff(map[string]Resolution{
		"local.other aws_vpc.net_main.cidr_block": Written, "aws_instance.web_app aws_subnet.net_private": Written,
		`aws_instance.web_app aws_vpc.net_main.tags["Note"]`: Written, "aws_instance.web_app module.old.id": Unknown, "aws_instance.web_app aws_vpc.net_main": Dropped,
	}, got); diff != "" {
		t.Error(diff)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := files{"main.tf": handWritten["main.tf"], "terraform.tfstate": handWritten["terraform.tfstate"], "rules.yaml": byPrefix, "ids.csv": "address,id\naws_vpc.net_main,vpc-9\n"}
	want := split(t, clean)
	want.has("net/imports", `"vpc-9"`)
	for name, save := range map[string]func(string) string{
		"Notepad": func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") + " \r\n\r\n" },
		"PowerShell": func(text string) string {
			var out []byte
			for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
				out = append(out, byte(unit), byte(unit>>8))
			}
			return string(out)
		},
	} {
		saved := files{}
		for file, text := range clean {
			saved[file] = save(text)
		}
		if got := split(t, saved); got.text("net/")+got.text("web/") != want.text("net/")+want.text("web/") {
			t.Errorf("%s gives:\n%s", name, got.text(""))
		}
	}
}

func TestTerraformerInTwoRegions(t *testing.T) {
	input := files{"rules.yaml": "rules:\n  - {type: aws_vpc, stack: net}\n  - {fallback: true, stack: rest}\n"}
	for region, vpc := range map[string]string{"eu-west-1": "vpc-eu", "us-east-1": "vpc-us"} {
		provider := "provider \"aws\" {\n  region = \"" + region + "\"\n}\n"
		input["aws/vpc/"+region+"/vpc.tf"] = provider + `resource "aws_vpc" "tfer--1-002E-main" { ipv6_netmask_length = "0" }`
		input["aws/vpc/"+region+"/terraform.tfstate"] = oldState(map[string]files{"aws_vpc.tfer--1-002E-main": {"id": vpc}})
		input["aws/sg/"+region+"/sg.tf"] = provider + `
data "terraform_remote_state" "vpc" { config = { path = "../../../../generated/aws/vpc/` + region + `/terraform.tfstate" } }
data "terraform_remote_state" "sg" { config = { path = "terraform.tfstate" } }
resource "aws_security_group" "tfer--a" {
  vpc_id     = "${data.terraform_remote_state.vpc.outputs.aws_vpc_tfer--1-002E-main_id}"
  peers      = ["${data.terraform_remote_state.sg.outputs.aws_security_group_tfer--b_id}"]
  depends_on = ["aws_security_group.tfer--b"]
}
resource "aws_security_group" "tfer--b" {
  peers  = ["${data.terraform_remote_state.sg.outputs.aws_security_group_tfer--a_id}"]
  policy = <<POLICY
{"Resource": "home/${aws:username}"}
POLICY
}
output "aws_security_group_tfer--a_id" { value = "${aws_security_group.tfer--a.id}" }
`
		input["aws/sg/"+region+"/terraform.tfstate"] = oldState(map[string]files{
			"aws_security_group.tfer--a": {"id": "sg-a-" + region}, "aws_security_group.tfer--b": {"id": "sg-b-" + region}})
	}
	o := split(t, input)
	o.has("net/", `resource "aws_vpc" "_1_main" {}`, `"_1_main_2" { provider = aws.us_east_1 }`, `to = aws_vpc._1_main_2 id = "vpc-us"`, `alias = "us_east_1" region = "us-east-1"`)
	o.has("rest/", `aws_vpc_1_main_id = "vpc-eu"`, `aws_vpc_1_main_id_2 = "vpc-us"`, "peers = [aws_security_group.b_2.id] depends_on = [aws_security_group.b_2]",
		// A direct reference back would be a cycle.
		"peers = [local.aws_security_group_a_id]", "$${aws:username}")
	o.lacks("rest/", "tfer--", "terraform_remote_state")
	if len(o.Report.Crossings) != 2 || len(o.Report.Notes) != 0 {
		t.Errorf("got %+v", o.Report)
	}
}

func TestSecretsAreNeverWritten(t *testing.T) {
	o := split(t, files{
		"new/main.tf": `
resource "aws_thing" "db_main" { phrase = "s3cr3t-marked" }
resource "aws_ssm_parameter" "nowhere" {
  type  = "SecureString"
  value = "s3cr3t-aside"
}
resource "aws_lambda_function" "web_app" {
  marked = aws_thing.db_main.phrase
  whole  = aws_thing.db_main
  copied = aws_thing.db_main.url
  nested = aws_thing.db_main.login[0]
  public = aws_thing.db_main.login[0].user
  environment {
    variables = { DB_PASSWORD = "s3cr3t-literal", SECRET_ARN = "arn:aws:x", MODE = "fast" }
  }
}`,
		"new/terraform.tfstate": `{"version": 4, "resources": [
			{"type": "aws_thing", "name": "db_main", "instances": [{"attributes": {"id": "t", "phrase": "s3cr3t-marked", "url": "db://s3cr3t-marked@h", "login": [{"user": "ana", "pin": "s3cr3t"}]},
				"sensitive_attributes": [[{"type": "get_attr", "value": "phrase"}],
					[{"type": "get_attr", "value": "login"}, {"type": "index", "value": {"value": 0, "type": "number"}}, {"type": "get_attr", "value": "pin"}]]}]},
			{"type": "aws_lambda_function", "name": "web_app", "instances": [{"attributes": {"id": "f", "function_name": "f"}}]}]}`,
		"old/main.tf":           "resource \"aws_iam_access_key\" \"db_key\" {}\nresource \"aws_thing\" \"web_user\" { key = aws_iam_access_key.db_key.secret }\n",
		"old/terraform.tfstate": oldState(map[string]files{"aws_iam_access_key.db_key": {"id": "k", "secret": "s3cr3t-unmarked"}, "aws_thing.web_user": {"id": "u"}}),
	})
	o.lacks("", "s3cr3t")
	o.has("db/", "phrase = var.aws_thing_db_main_phrase")
	o.has("web/", `= "ana"`, `MODE = "fast"`, `"arn:aws:x"`, "DB_PASSWORD = var.", "key = var.aws_iam_access_key_db_key_secret", "sensitive = true")
	if len(o.Report.Variables) != 7 {
		t.Errorf("got %+v", o.Report.Variables)
	}
}

func TestIDsWithoutAState(t *testing.T) {
	o := split(t, files{
		"main.tf": `
resource "aws_s3_bucket" "data_b" { bucket = "acme" }
resource "aws_subnet" "data_s" { for_each = local.ids }
resource "aws_thing" "data_i" {}
resource "aws_thing" "web_t" {
  by_id   = aws_s3_bucket.data_b.id
  by_text = aws_s3_bucket.data_b.bucket
  unknown = aws_s3_bucket.data_b.arn
  bucket  = "acme"
  label   = "acme"
}
locals { ids = { a = "subnet-a", b = "subnet-b" } }
# From the audit.
import {
  for_each = local.ids
  to       = aws_subnet.data_s[each.key]
  id       = each.value
}
import {
  to       = aws_thing.data_i
  identity = { name = "i" }
}`,
		"ids.csv": "sep=;\r# Exported.\rOwner;ID;Address\rana;acme;aws_s3_bucket.data_b\n;;\nbo; \"a;b\";aws_thing.web_t\nbo;x;aws_thing.missing\n",
	})
	o.has("data/imports", `# From the audit. import { to = aws_subnet.data_s["a"] id = "subnet-a" }`, `identity = { name = "i" }`)
	o.has("web/", `id = "a;b"`, `aws_s3_bucket_data_b_id = "acme"`, `aws_s3_bucket_data_b_bucket = "acme"`, "unknown = var.aws_s3_bucket_data_b_arn")
	o.has("report/report", "aws_thing.missing has an id and no resource block")
	if c := o.Report.Crossings; len(c) != 4 || c[3].Resolution != Literal {
		t.Errorf("got %+v", c)
	}
}

func TestBadInputNamesItsCause(t *testing.T) {
	const one = "resource \"a_b\" \"x_y\" {}\n"
	for want, input := range map[string]files{
		"is no .tf file and holds none":      {"a.txt": ""},
		"no resource block":                  {"a.tf": ""},
		"no resource has an id":              {"a.tf": one},
		"a.tf:2":                             {"a.tf": one + "resource {"},
		"already declared at":                {"a.tf": one, "b.tf": one},
		"JSON syntax":                        {"a.tf.json": "{}"},
		"not a state file:":                  {"a.tf": one, "terraform.tfstate": `{"version": 4, "resources": [`},
		"version 3 or 4":                     {"a.tf": one, "terraform.tfstate": `{"values": {}}`},
		"encrypted":                          {"a.tf": one, "terraform.tfstate": `{"encrypted_data": "x"}`},
		"ids.csv:2: a row takes":             {"a.tf": one, "ids.csv": "a_b.x_y,1\na_b.z\n"},
		"too many fields":                    {"a.tf": one, "ids.csv": "a_b.x_y,1,2\n"},
		"is not an address":                  {"a.tf": one, "ids.csv": "vpc-1,a_b.x_y\n"},
		"already has another id":             {"a.tf": one, "ids.csv": "a_b.x_y,1\na_b.x_y,2\n"},
		"is declared at both":                {"a/a.tf": one, "b/b.tf": one, "ids.csv": "a_b.x_y,1\n"},
		"not known before a plan":            {"a.tf": one + "import {\nto = a_b.x_y\nid = var.id\n}"},
		"there are no rules":                 {"rules.yaml": ""},
		"rules.yaml:2":                       {"rules.yaml": "rules:\n  - label: x\n"},
		"needs {environment}":                {"rules.yaml": "rules: [{name: '{service}'}]"},
		"not a directory inside":             {"rules.yaml": "rules: [{name: x, stack: ../x}]"},
		"would match everything":             {"rules.yaml": "rules: [{stack: x}]"},
		"this stack's rule does not capture": {"a.tf": one, "ids.csv": "a_b.x_y,1", "rules.yaml": byPrefix + "backend: s3\nbackend_config: {key: '{team}'}"},
	} {
		if _, err := try(t, input); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
