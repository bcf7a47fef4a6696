package codecommit

// Actions lists what the role needs on a repository. A module needs only the first.
func Actions() []string {
	return []string{
		"codecommit:GitPull",
		"codecommit:GetRepository",
		"codecommit:GetBranch",
		"codecommit:GetCommit",
		"codecommit:ListPullRequests",
		"codecommit:GetPullRequest",
		"codecommit:DescribePullRequestEvents",
		"codecommit:GetPullRequestApprovalStates",
		"codecommit:GetCommentsForPullRequest",
		"codecommit:PostCommentForPullRequest",
		"codecommit:UpdateComment",
		"codecommit:UpdatePullRequestApprovalState",
	}
}

// DetailTypes lists the values of detail-type that a rule must match.
func DetailTypes() []string { return []string{ReferenceChange, PullChange, PullComment} }

// EventNames lists the values of detail.event that a rule must match.
func EventNames() []string {
	return []string{
		"referenceCreated", "referenceUpdated",
		"pullRequestCreated", "pullRequestSourceBranchUpdated", "pullRequestStatusChanged", "pullRequestMergeStatusUpdated",
		"commentOnPullRequestCreated",
	}
}
