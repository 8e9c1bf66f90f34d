"""The browser has no tabs or history: each call names the page that it is about."""

from typing import Annotated

from pydantic import Field

from complexmcp.authoring import (
    Cursor,
    Lifecycle,
    Limit,
    Page,
    Record,
    SimServer,
    ToolError,
    page,
    tool,
)
from servers_sim.browser import (
    SITE,
    FormStatus,
    SupplierQuote,
    WebForm,
    supplier_listings,
    supplier_quotes,
    terms,
    web_forms,
)
from servers_sim.browser.site import Link, Site, WebPage, quote_url
from servers_sim.search import search_words

Url = Annotated[str, f"A page's full address, such as {SITE}/terms."]
WebFormId = Annotated[str, "The id of a form on a page, such as WFM-123456."]

FORM = Lifecycle[FormStatus](
    "form",
    fill=(["blank", "filled"], "filled"),
    submit=(["filled"], "submitted"),
    reset=(["filled", "submitted"], "blank"),
)


class WebPages(Record):
    pages: tuple[WebPage, ...]


class Match(Record):
    url: str
    line: str


class Browser(SimServer):
    """A web browser for the supplier's site: pages, links, search and quote forms."""

    per_minute = 60

    @tool(per_minute=30)
    def open_page(self, url: Url) -> WebPage:
        """Open a page of the supplier's website, and get its text, its links and its form."""
        return Site(self).open(url)

    @tool(batch_of="browser_open_page")
    def open_pages(
        self, urls: Annotated[list[str], Field(max_length=20), "Up to 20 addresses."]
    ) -> WebPages:
        """Open several web pages in one call, which spares the rate limit."""
        return WebPages(pages=tuple(map(self.open_page, urls)))

    @tool
    def follow_link(self, url: Url, text: Annotated[str, "The link's whole text."]) -> WebPage:
        """Click a link on a web page, and get the page that it leads to."""
        links = self.open_page(url).links
        for link in links:
            if link.text.casefold() == text.strip().casefold():
                return self.open_page(link.url)
        present = ", ".join(link.text for link in links)
        raise ToolError(404, "The page has no such link.", advice=f"It has: {present}.")

    @tool
    def find_text(
        self,
        url: Url,
        text: Annotated[str, Field(min_length=1), "What to look for, in any case."],
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Match]:
        """Find the lines of one web page that contain some text."""
        opened, words = self.open_page(url), text.casefold()
        lines = (line for line in opened.text.splitlines() if words in line.casefold())
        return page((Match(url=opened.url, line=line) for line in lines), cursor, limit)

    @tool(per_minute=20)
    def search_site(
        self,
        query: Annotated[str, "Words from a page's title or text, such as an item's name."],
        cursor: Cursor = None,
        limit: Limit = 20,
    ) -> Page[Link]:
        """Search the supplier's website, and get links to the pages that have every word."""
        pages = Site(self).public_pages()
        found = search_words(pages, query, lambda each: f"{each.title} {each.text}")
        return page((Link(text=each.title, url=each.url) for each in found), cursor, limit)

    @tool
    def get_form(self, web_form_id: WebFormId) -> WebForm:
        """See what is typed into a web form and, once it is submitted, the page that it led to."""
        return self[web_forms].get(web_form_id)

    @tool(writes=True, read_back="browser_get_form")
    def fill_form(
        self,
        web_form_id: WebFormId,
        quantity: Annotated[int, Field(ge=1, le=100_000), "How many units to be quoted for."],
        email: Annotated[
            str, Field(pattern=r"^[^@\s]+@[^@\s]+$", max_length=200), "Where to send the quote."
        ],
    ) -> WebForm:
        """Type into the quote form on an item's page. Nothing is sent until it is submitted."""
        status = FORM.after("fill", self[web_forms].get(web_form_id).status)
        return self[web_forms].update(web_form_id, status=status, quantity=quantity, email=email)

    @tool(writes=True, read_back="browser_get_form", hint="After a 422, fill the form in again.")
    def submit_form(self, web_form_id: WebFormId) -> WebForm:
        """Send a filled-in form to the supplier, and get the address of the page with the quote."""
        form = self[web_forms].get(web_form_id)
        status = FORM.after("submit", form.status)
        quote = self._quote(form.supplier_listing_id, form.quantity or 0, form.email or "")
        result_url = quote_url(quote.supplier_quote_id)
        return self[web_forms].update(web_form_id, status=status, result_url=result_url)

    @tool(writes=True, read_back="browser_get_form")
    def reset_form(self, web_form_id: WebFormId) -> WebForm:
        """Empty a web form, so that it can be used again. A quote that it led to still stands."""
        status = FORM.after("reset", self[web_forms].get(web_form_id).status)
        return self[web_forms].update(
            web_form_id, status=status, quantity=None, email=None, result_url=None
        )

    def _quote(self, listing_id: str, quantity: int, email: str) -> SupplierQuote:
        listing, offer = self[supplier_listings].get(listing_id), terms(self.world.seeded)
        if quantity < listing.minimum_order:
            raise ToolError(422, f"The minimum order is {listing.minimum_order} units.")
        cents = round(listing.unit_price * 100) * quantity
        if quantity >= offer.bulk_from_units:
            cents -= cents * offer.bulk_discount_percent // 100
        return self[supplier_quotes].create(
            lambda key: SupplierQuote(
                supplier_quote_id=key,
                supplier_listing_id=listing_id,
                quantity=quantity,
                email=email,
                total=(cents + round(offer.freight * 100)) / 100,
            ),
            listing_id,
            quantity,
        )
