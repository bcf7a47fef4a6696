package codecommittest

import "time"

// input has the members of every request that is served.
type input struct {
	Repository string `json:"repositoryName"`
	Branch     string `json:"branchName"`
	Commit     string `json:"commitId"`
	Number     string `json:"pullRequestId"`
	Status     string `json:"pullRequestStatus"`
	Revision   string `json:"revisionId"`
	State      string `json:"approvalState"`
	Comment    string `json:"commentId"`
	Content    string `json:"content"`
	Before     string `json:"beforeCommitId"`
	After      string `json:"afterCommitId"`
	Token      string `json:"clientRequestToken"`
	Next       string `json:"nextToken"`
	Max        int    `json:"maxResults"`
}

// output has the members of every answer.
type output struct {
	Metadata  *repositoryJSON `json:"repositoryMetadata,omitzero"`
	Branch    *branchJSON     `json:"branch,omitzero"`
	Commit    *commitJSON     `json:"commit,omitzero"`
	Numbers   []string        `json:"pullRequestIds,omitzero"`
	Pull      *pullJSON       `json:"pullRequest,omitzero"`
	Events    []eventJSON     `json:"pullRequestEvents,omitzero"`
	Approvals []approvalJSON  `json:"approvals,omitzero"`
	Threads   []threadJSON    `json:"commentsForPullRequestData,omitzero"`
	Comment   *commentJSON    `json:"comment,omitzero"`
	Next      string          `json:"nextToken,omitzero"`
	Error     string          `json:"__type,omitzero"`
}

type repositoryJSON struct {
	Account       string `json:"accountId"`
	ID            string `json:"repositoryId"`
	Name          string `json:"repositoryName"`
	ARN           string `json:"Arn"`
	URL           string `json:"cloneUrlHttp"`
	DefaultBranch string `json:"defaultBranch,omitzero"`
}

type branchJSON struct {
	Name   string `json:"branchName"`
	Commit string `json:"commitId"`
}

type commitJSON struct {
	ID        string   `json:"commitId"`
	Tree      string   `json:"treeId"`
	Parents   []string `json:"parents"`
	Author    userJSON `json:"author"`
	Committer userJSON `json:"committer"`
}

type userJSON struct {
	Name  string `json:"name"`
	Email string `json:"email"`
}

type pullJSON struct {
	Number   string       `json:"pullRequestId"`
	Title    string       `json:"title"`
	Status   string       `json:"pullRequestStatus"`
	Author   string       `json:"authorArn"`
	Revision string       `json:"revisionId"`
	Created  float64      `json:"creationDate"`
	Active   float64      `json:"lastActivityDate"`
	Targets  []targetJSON `json:"pullRequestTargets"`
}

type targetJSON struct {
	Repository        string    `json:"repositoryName"`
	Source            string    `json:"sourceReference"`
	SourceCommit      string    `json:"sourceCommit"`
	Destination       string    `json:"destinationReference"`
	DestinationCommit string    `json:"destinationCommit"`
	MergeBase         string    `json:"mergeBase,omitzero"`
	Merge             mergeJSON `json:"mergeMetadata"`
}

type mergeJSON struct {
	Merged bool   `json:"isMerged"`
	By     string `json:"mergedBy,omitzero"`
	Commit string `json:"mergeCommitId,omitzero"`
	Option Method `json:"mergeOption,omitzero"`
}

type eventJSON struct {
	Number  string       `json:"pullRequestId"`
	Type    string       `json:"pullRequestEventType"`
	Actor   string       `json:"actorArn"`
	Date    float64      `json:"eventDate"`
	Created *commitsJSON `json:"pullRequestCreatedEventMetadata,omitzero"`
	Updated *commitsJSON `json:"pullRequestSourceReferenceUpdatedEventMetadata,omitzero"`
}

type commitsJSON struct {
	Repository  string `json:"repositoryName"`
	Source      string `json:"sourceCommitId,omitzero"`
	Destination string `json:"destinationCommitId,omitzero"`
	Before      string `json:"beforeCommitId,omitzero"`
	After       string `json:"afterCommitId,omitzero"`
	MergeBase   string `json:"mergeBase,omitzero"`
}

type approvalJSON struct {
	User  string `json:"userArn"`
	State string `json:"approvalState"`
}

type threadJSON struct {
	Number     string         `json:"pullRequestId"`
	Repository string         `json:"repositoryName"`
	Before     string         `json:"beforeCommitId"`
	After      string         `json:"afterCommitId"`
	Comments   []*commentJSON `json:"comments"`
}

type commentJSON struct {
	ID       string  `json:"commentId"`
	Author   string  `json:"authorArn"`
	Content  string  `json:"content"`
	Created  float64 `json:"creationDate"`
	Modified float64 `json:"lastModifiedDate"`
	Deleted  bool    `json:"deleted"`
}

func (c *Comment) wire() *commentJSON {
	return &commentJSON{c.ID, c.Author, c.Body, seconds(c.created), seconds(c.modified), c.deleted}
}

func seconds(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }
